package rootfs

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Builtin is the rootfs of containers that name none: the host's programs and
// libraries, mounted on a skeleton that holds none of the host's data.
type Builtin struct {
	host string // the host's root directory
	dir  string

	mu   sync.Mutex // guards made
	made *skeleton
}

// A skeleton is the built-in rootfs without the host's program directories.
type skeleton struct {
	dir      string
	programs []string
	// sources are the host's paths whose change outdates the skeleton, and
	// version is what fingerprint said of them.
	sources []string
	version string
}

// NewBuiltin returns a Builtin that keeps its skeletons in dir, which it makes
// on first use. A tmpfs would do, but cannot be id-mapped before Linux 6.3.
func NewBuiltin(dir string) *Builtin { return &Builtin{host: "/", dir: dir} }

// Version returns a text that changes when packages are installed on the host or
// its certificates change. A root that was built under another version is stale.
func (b *Builtin) Version() (string, error) {
	s, err := b.skeleton()
	if err != nil {
		return "", fmt.Errorf("make the built-in rootfs: %w", err)
	}
	return s.version, nil
}

// skeleton returns a skeleton that matches the host as it is now.
func (b *Builtin) skeleton() (*skeleton, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.made != nil && b.made.version == fingerprint(b.made.sources) {
		return b.made, nil
	}
	files, _, err := planSkeleton(b.host)
	if err != nil {
		return nil, err
	}
	// The first plan only says what to watch. The one that counts is made after
	// the fingerprint, so that a change in between is noticed next time.
	s := &skeleton{sources: sourcesOf(b.host, files)}
	s.version = fingerprint(s.sources)
	if files, s.programs, err = planSkeleton(b.host); err != nil {
		return nil, err
	}
	if s.dir, err = b.store(files); err != nil {
		return nil, err
	}
	b.made = s
	return s, nil
}

// sourcesOf returns the host's paths to watch for a skeleton. Links are left
// out, since one cannot change without its directory. /usr/bin is there because
// a root that has been built keeps the shell that it first looked up.
func sourcesOf(host string, files []file) []string {
	sources := []string{filepath.Join(host, "usr/bin")}
	for _, f := range files[len(generatedFiles()):] {
		if f.mode.Type() != fs.ModeSymlink {
			sources = append(sources, filepath.Join(host, f.path))
		}
	}
	for _, pattern := range carriedOver {
		dirs, _ := fs.Glob(os.DirFS(host), filepath.Dir(pattern)) // planSkeleton has reported a bad pattern
		for _, dir := range dirs {
			sources = append(sources, filepath.Join(host, dir))
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// fingerprint changes when one of the paths is written, replaced or removed.
func fingerprint(paths []string) string {
	var state []byte
	for _, path := range paths {
		var stat unix.Stat_t
		_ = unix.Lstat(path, &stat) // that it is missing is a state too
		for _, n := range []uint64{stat.Ino, uint64(stat.Size), uint64(stat.Ctim.Nano())} {
			state = binary.NativeEndian.AppendUint64(state, n)
		}
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(state))
}

// store returns a directory that holds files. One that exists may be a layer of
// running containers, even an earlier server's, so it is named by its content,
// never changed, and removed only after a reboot.
func (b *Builtin) store(files []file) (string, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	thisBoot := skeletonPrefix + strings.TrimSpace(string(bootID)) + "."
	if err := b.sweep(thisBoot); err != nil {
		return "", err
	}
	hash := sha256.New()
	for _, f := range files {
		_, _ = fmt.Fprintf(hash, "%q %d %d %s", f.path, f.mode, len(f.content), f.content)
	}
	dir := filepath.Join(b.dir, fmt.Sprintf("%s%.8x", thisBoot, hash.Sum(nil)))
	if _, err = os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		err = b.write(dir, files)
	}
	return dir, err
}

const skeletonPrefix = "skeleton."

// sweep removes half-written skeletons and those of earlier boots.
func (b *Builtin) sweep(keep string) error {
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(b.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, skeletonPrefix) && !strings.HasPrefix(name, keep) {
			if err := os.RemoveAll(filepath.Join(b.dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *Builtin) write(dir string, files []file) error {
	draft, err := os.MkdirTemp(b.dir, skeletonPrefix+"draft")
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := f.write(draft); err != nil {
			return errors.Join(err, os.RemoveAll(draft))
		}
	}
	return os.Rename(draft, dir)
}
