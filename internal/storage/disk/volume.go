package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// Limits bound a volume; 0 is unlimited.
type Limits struct {
	BytesSoft  uint64 `json:"bytes_soft,omitempty"`
	BytesHard  uint64 `json:"bytes_hard,omitempty"`
	InodesSoft uint64 `json:"inodes_soft,omitempty"`
	InodesHard uint64 `json:"inodes_hard,omitempty"`
}

// Volume is the directory "tmp" in a container's directory. It keeps no state
// of its own. Usage may run beside any other method; the rest must take turns.
type Volume struct {
	manager *Manager
	dir     string
	kind    Kind
	project uint32
}

func (v *Volume) path() string { return filepath.Join(v.dir, "tmp") }

func (v *Volume) isImage() bool { return v.kind == Image || v.kind == QuotaImage }

// EnforcesInodes reports whether the kernel holds the volume to its inode
// limit. If not, the caller has to compare Usage with the limit.
func (v *Volume) EnforcesInodes() bool { return v.kind == Project || v.kind == QuotaImage }

// Create makes the volume, empty and unlimited. After a failure, Remove clears
// what it made.
func (v *Volume) Create() error {
	if err := v.create(); err != nil {
		return fmt.Errorf("make the container's disk: %w", err)
	}
	return nil
}

func (v *Volume) create() error {
	if v.kind != None && v.kind != Project && !v.isImage() {
		return fmt.Errorf("unknown kind %q", v.kind)
	}
	if err := os.Mkdir(v.path(), 0o755); err != nil {
		return err
	}
	if err := os.Chmod(v.path(), 0o755); err != nil || v.kind == None { // whatever the umask
		return err
	}
	if v.isImage() {
		if err := v.createImage(); err != nil {
			return err
		}
	}
	return v.withTop(func(top *os.File) error {
		if v.kind != Image {
			if err := joinProject(top, v.project); err != nil {
				return err
			}
		}
		return v.limit(top, Limits{})
	})
}

// Recover mounts an image again if its mount is missing, as it is for a server
// in a new mount namespace. Call Limit afterwards: an image that nothing kept
// mounted has forgotten its limit.
func (v *Volume) Recover() error {
	err := v.withTop(func(*os.File) error { return nil })
	if errors.Is(err, errNotMounted) {
		err = v.remountImage()
	}
	if err != nil {
		return fmt.Errorf("recover the container's disk: %w", err)
	}
	return nil
}

// Check returns the reason why the volume cannot be given limits, if any.
func (v *Volume) Check(limits Limits) (err error) {
	if v.isImage() {
		_, err = v.fitImage(limits.BytesHard)
	} else if v.kind == None && limits != (Limits{}) {
		err = fault.New("disk quotas are disabled for this container",
			"ask for no disk limit, or set server.quota.disk_quota_enabled to true")
	}
	return err
}

// Limit replaces the volume's limits. One below present use keeps the files
// and fails further writes.
func (v *Volume) Limit(limits Limits) error {
	if v.kind == None {
		return v.Check(limits)
	}
	return v.withTop(func(top *os.File) error { return v.limit(top, limits) })
}

func (v *Volume) limit(top *os.File, limits Limits) (err error) {
	if v.isImage() {
		if limits.BytesHard, err = v.fitImage(limits.BytesHard); err != nil {
			return err
		}
	}
	if v.kind == Image {
		return holdBack(top, limits.BytesHard)
	}
	return setQuota(top, v.project, limits)
}

// Usage returns what the volume holds, from the kernel's counters. Data not yet
// written back is included. A volume of kind None reports zeros.
func (v *Volume) Usage() (bytes, inodes uint64, err error) {
	if v.kind == None {
		return 0, 0, nil
	}
	err = v.withTop(func(top *os.File) (err error) {
		if v.kind == Image {
			bytes, inodes, err = imageUsage(top)
		} else {
			bytes, inodes, err = quotaUsage(top, v.project)
		}
		return err
	})
	return bytes, inodes, err
}

// Remove deletes the volume, or as much of it as exists. The container's
// processes must be gone.
func (v *Volume) Remove(ctx context.Context) error {
	if err := v.remove(ctx); err != nil {
		return fmt.Errorf("remove the container's disk: %w", err)
	}
	return nil
}

func (v *Volume) remove(ctx context.Context) error {
	if v.kind == Project {
		// First, because removeTree may need room to move directories. It fails
		// where quotas have been turned off, and then there is nothing to clear.
		_ = v.Limit(Limits{})
	}
	// Whatever the kind: the record that names it may have been lost.
	if err := v.removeImage(); err != nil {
		return err
	}
	return removeTree(ctx, v.path())
}

var errNotMounted = errors.New("its image is not mounted")

// withTop calls use with the volume's top directory. It refuses an image's bare
// mount point, through which use would reach the depot's filesystem.
func (v *Volume) withTop(use func(top *os.File) error) error {
	top, err := openDir(unix.AT_FDCWD, v.path())
	if err != nil {
		return err
	}
	defer func() { _ = top.Close() }()
	if v.isImage() {
		var stat unix.Statx_t
		if err := unix.Statx(int(top.Fd()), "", unix.AT_EMPTY_PATH, 0, &stat); err != nil {
			return &fs.PathError{Op: "statx", Path: v.path(), Err: err}
		}
		if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
			return fmt.Errorf("%s: %w", v.path(), errNotMounted)
		}
	}
	return use(top)
}
