package rootfs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// Builtin is the rootfs of containers that name none: the host's programs and
// libraries, grafted onto a skeleton that holds none of the host's data.
type Builtin struct {
	dir string

	mu   sync.Mutex // guards made
	made *skeleton
}

type skeleton struct {
	dir    string
	grafts []string
}

// NewBuiltin returns a Builtin that keeps its skeleton in dir, which it makes
// on first use. A tmpfs would do, but cannot be id-mapped before Linux 6.3.
func NewBuiltin(dir string) *Builtin { return &Builtin{dir: dir} }

// skeleton writes the skeleton on first use. One that exists may be a layer of
// containers that an earlier server started, so it is named by its content,
// never changed, and removed only after a reboot.
func (b *Builtin) skeleton() (*skeleton, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.made != nil {
		return b.made, nil
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	thisBoot := skeletonPrefix + strings.TrimSpace(string(bootID)) + "."
	if err := b.sweep(thisBoot); err != nil {
		return nil, err
	}
	files, grafts, err := planSkeleton("/")
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	for _, f := range files {
		_, _ = fmt.Fprintf(hash, "%q %d %d %s", f.path, f.mode, len(f.content), f.content)
	}
	dir := filepath.Join(b.dir, fmt.Sprintf("%s%.8x", thisBoot, hash.Sum(nil)))
	if _, err = os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		err = b.write(dir, files)
	}
	if err != nil {
		return nil, err
	}
	b.made = &skeleton{dir: dir, grafts: grafts}
	return b.made, nil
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
