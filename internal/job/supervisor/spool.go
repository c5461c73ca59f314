package supervisor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// A Stream is one of a job's outputs.
type Stream int

// The streams of a job.
const (
	Stdout Stream = iota
	Stderr
)

var streams = []Stream{Stdout, Stderr}

func (s Stream) String() string { return [...]string{Stdout: "stdout", Stderr: "stderr"}[s] }

// A spool reads a stream that init may be writing.
type spool struct {
	file   *os.File
	layout initwire.Spool
}

// length returns how much the job has written.
func (s spool) length() (uint64, error) {
	if !s.layout.IsRing() {
		var stat unix.Stat_t
		err := unix.Fstat(int(s.file.Fd()), &stat)
		return uint64(stat.Size), err
	}
	// A read is not atomic against init's write, so two must agree.
	var previous uint64
	for {
		var header [8]byte
		if _, err := s.file.ReadAt(header[:], 0); err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		length := binary.LittleEndian.Uint64(header[:])
		if length == previous {
			return length, nil
		}
		previous = length
	}
}

// ReadAt reads at an offset in the stream, which must be below its length.
func (s spool) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		position, contiguous := s.layout.Locate(uint64(offset)+uint64(n), len(p)-n)
		contiguous, err = s.file.ReadAt(p[n:n+contiguous], position)
		n += contiguous
	}
	return n, err
}

// read returns the next bytes at or after offset, and where they begin. length
// is one that the stream has had, above offset.
func (s spool) read(buffer []byte, offset, length uint64) (at uint64, data []byte, err error) {
	for {
		at = max(offset, s.layout.Oldest(length))
		data = buffer[:min(uint64(len(buffer)), length-at)]
		if _, err := s.ReadAt(data, int64(at)); err != nil || !s.layout.IsRing() {
			return at, data, err
		}
		now, err := s.length()
		if err != nil || at >= s.layout.Oldest(now) {
			return at, data, err
		}
		length = now // init has overtaken the read
	}
}

// Hold keeps Output and Follow working until release is called, even if the job
// is forgotten or its directory removed.
func (j *Job) Hold() (release func()) {
	_, release, err := j.open()
	if err != nil {
		return func() {} // whoever reads gets the error
	}
	return release
}

// open opens the spools. They are shared by their readers and closed in
// between, so that a job which nobody reads costs no descriptors.
func (j *Job) open() ([2]spool, func(), error) {
	j.disk.Lock()
	defer j.disk.Unlock()
	return j.openLocked()
}

func (j *Job) openLocked() (spools [2]spool, release func(), err error) {
	if j.holds == 0 {
		if j.spools, err = openSpools(j.dir, unix.O_RDONLY); errors.Is(err, fs.ErrNotExist) {
			return spools, nil, ErrNoSuchJob
		} else if err != nil {
			return spools, nil, err
		}
	}
	j.holds++
	for i, file := range j.spools {
		spools[i] = spool{file, j.Spool}
	}
	return spools, sync.OnceFunc(func() {
		j.disk.Lock()
		defer j.disk.Unlock()
		if j.holds--; j.holds == 0 {
			closeFiles(j.spools[:]...)
		}
	}), nil
}

func openSpools(dir string, flags int) (files [2]*os.File, err error) {
	for _, stream := range streams {
		// Not os.OpenFile, which takes five more calls to learn that it cannot poll.
		path := filepath.Join(dir, stream.String())
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOATIME, 0o600)
		if err != nil {
			closeFiles(files[:stream]...)
			return files, fmt.Errorf("open %s: %w", path, err)
		}
		files[stream] = os.NewFile(uintptr(fd), path)
	}
	return files, nil
}

// closeFiles is for files that the server has not written.
func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
