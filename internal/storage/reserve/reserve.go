// Package reserve sets space aside on the depot's filesystem by keeping files
// that hold nothing. No other program can take that space, even as root and
// while no server runs, and the server gets it back by shrinking them.
package reserve

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

const (
	// inodes is how many empty files are kept, for a filesystem that runs out of those.
	inodes = 16
	// firstStep is the space that Use gives up first. It holds a usual record.
	firstStep = 16 << 10
)

// A Reserve is a directory of such files. It is safe for concurrent use.
type Reserve struct {
	dir string

	mu        sync.Mutex // guards the files and hasInodes
	hasInodes bool
}

// At returns the reserve in dir, which need not exist. It changes nothing.
func At(dir string) *Reserve { return &Reserve{dir: dir} }

func (r *Reserve) blocks() string { return filepath.Join(r.dir, "blocks") }

func (r *Reserve) inode(i int) string { return filepath.Join(r.dir, "inode-"+strconv.Itoa(i)) }

// Size returns how many bytes are set aside.
func (r *Reserve) Size() int64 {
	info, err := os.Stat(r.blocks())
	if err != nil {
		return 0
	}
	return info.Size()
}

// Resize sets aside that many bytes, and some inodes. If it fails, it keeps what it got.
func (r *Reserve) Resize(size int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.resize(size)
}

func (r *Reserve) resize(size int64) (err error) {
	if held := r.Size(); size < held {
		err = os.Truncate(r.blocks(), size)
	} else if size > held {
		err = r.grow(held, size)
	}
	if err != nil || r.hasInodes {
		return err
	}
	for i := range inodes {
		if err := os.WriteFile(r.inode(i), nil, 0o600); err != nil {
			return err
		}
	}
	r.hasInodes = true
	return nil
}

func (r *Reserve) grow(from, to int64) error {
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(r.blocks(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := unix.Fallocate(int(file.Fd()), 0, from, to-from); err != nil {
		return &fs.PathError{Op: "allocate", Path: r.blocks(), Err: err}
	}
	return nil
}

// Use calls write, which must be small and repeatable. While that fails for
// lack of space, Use gives up more of the reserve and calls it again.
func (r *Reserve) Use(write func() error) error {
	err := write()
	if !NoSpace(err) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	held := r.Size()
	r.hasInodes = false
	// The steps double, because whatever filled the filesystem may still be
	// writing and take some of them.
	for i := 0; i < inodes && NoSpace(err); i++ {
		// What cannot be freed shows as the write's own failure.
		_ = os.Truncate(r.blocks(), max(0, held-firstStep<<i))
		_ = os.Remove(r.inode(i))
		err = write()
	}
	// A replaced record frees as much as the new one took, so this mostly works.
	_ = r.resize(held)
	return Classify(err)
}

// NoSpace reports whether err says that a filesystem or a quota is full.
func NoSpace(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// Advice is the remedy for a full depot.
const Advice = "destroy containers, remove images, or free other space on the filesystem of server.container_depot_path"

// Classify marks the error of a write to the depot that found no space. It
// returns any other error unchanged.
func Classify(err error) error {
	if !NoSpace(err) {
		return err
	}
	return fault.Exhausted.Of(fault.Depot).Wrap(fault.Advise(err, Advice))
}
