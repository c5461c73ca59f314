package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/reserve"
)

// Limits bound a disk; 0 is unlimited.
type Limits struct {
	BytesSoft  uint64 `json:"bytes_soft,omitempty"`
	BytesHard  uint64 `json:"bytes_hard,omitempty"`
	InodesSoft uint64 `json:"inodes_soft,omitempty"`
	InodesHard uint64 `json:"inodes_hard,omitempty"`
}

// A Disk is the directory "tmp" in a container's directory. Create, Recover and
// Remove must take turns; the other methods may run beside any.
type Disk struct {
	manager *Manager
	dir     string
	layout
	project uint32

	syncFailed atomic.Bool

	mu     sync.Mutex // guards the fields below and the limits in the kernel
	limits Limits
	// limited is false for a recovered disk until Limit says what its limits are.
	limited bool
	// ceiling is the most bytes that an image may hold, given the depot's room.
	ceiling uint64
	// device names an image's loop device while it is mounted.
	device string
	// bytes and inodes are what the last check counted.
	bytes, inodes uint64
	busyAt        time.Time
	// tolerated is how many inodes the disk may have in spite of its limit.
	tolerated uint64

	report   func(error)
	reported error
	syncing  bool
	synced   use
}

func (d *Disk) path() string { return filepath.Join(d.dir, "tmp") }

func (d *Disk) isImage() bool { return d.kind == Image || d.kind == QuotaImage }

// Create makes the disk, empty and unlimited. After a failure, Remove clears
// what it made.
func (d *Disk) Create() error {
	if err := d.create(); err != nil {
		return fmt.Errorf("make the container's disk: %w", reserve.Classify(err))
	}
	return nil
}

func (d *Disk) create() error {
	if d.kind != None && d.kind != Project && !d.isImage() {
		return fmt.Errorf("unknown kind %q", d.kind)
	}
	if err := os.Mkdir(d.path(), 0o755); err != nil {
		return err
	}
	if err := os.Chmod(d.path(), 0o755); err != nil || d.kind == None { // whatever the umask
		return err
	}
	if d.isImage() {
		if err := d.createImage(); err != nil {
			return err
		}
	}
	return d.withTop(func(top *os.File) error {
		if d.kind != Image {
			if err := joinProject(top, d.project); err != nil {
				return err
			}
		}
		if err := d.identify(top); err != nil {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.offerAllRoom()
		return d.limit(top, Limits{})
	})
}

// Recover mounts an image again if its mount is missing, as it is for a server
// in a new mount namespace. Call Limit afterwards: an image that nothing kept
// mounted has forgotten its limit.
func (d *Disk) Recover() error {
	err := d.withTop(func(*os.File) error { return nil })
	if errors.Is(err, errNotMounted) {
		err = d.manager.opts.Reserve.Use(d.remountImage)
	}
	if err == nil {
		err = d.withTop(d.identify)
	}
	var used uint64
	if err == nil && d.isImage() {
		used, _, err = d.Usage()
	}
	if err != nil {
		return fmt.Errorf("recover the container's disk: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.bytes = used
	d.offerAllRoom()
	return nil
}

// Sync makes a new disk and all that it holds durable. No job may have run on it.
func (d *Disk) Sync() error {
	if d.isImage() {
		return d.withTop(func(top *os.File) error { return os.NewSyscallError("syncfs", unix.Syncfs(int(top.Fd()))) })
	}
	// Here syncfs would wait for all that the other containers have written.
	return filepath.WalkDir(d.path(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		return atomicfile.SyncPath(path)
	})
}

// Check returns the reason why the disk cannot be given limits, if any.
func (d *Disk) Check(limits Limits) (err error) {
	if d.isImage() {
		_, err = d.fitImage(limits.BytesHard)
	} else if d.kind == None && limits != (Limits{}) {
		err = fault.Unsupported.New("disk quotas are disabled for this container",
			"ask for no disk limit, or set server.quota.disk_quota_enabled to true")
	}
	return err
}

// Limit replaces the disk's limits. One below present use keeps the files
// and fails further writes.
func (d *Disk) Limit(limits Limits) error {
	if d.kind == None {
		return d.Check(limits)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.withTop(func(top *os.File) error { return d.limit(top, limits) }); err != nil {
		return err
	}
	d.manager.checkWithin(d.inodeInterval())
	return nil
}

// limit needs d.mu held.
func (d *Disk) limit(top *os.File, limits Limits) (err error) {
	enforced := limits
	enforced.InodesHard = cmp.Or(limits.InodesHard, limits.defaultInodes())
	if d.isImage() {
		if enforced.BytesHard, err = d.fitImage(limits.BytesHard); err != nil {
			return err
		}
		enforced.BytesHard = max(1, min(enforced.BytesHard, d.ceiling)) // To a quota, 0 is unlimited.
	}
	if d.kind == Image {
		err = holdBack(top, enforced.BytesHard)
	} else {
		err = setQuota(top, d.project, enforced)
	}
	if err == nil {
		d.limits, d.limited = limits, true
	}
	return err
}

// Usage returns what the disk holds, from the kernel's counters. Data not yet
// written back is included. A disk of kind None reports zeros.
func (d *Disk) Usage() (bytes, inodes uint64, err error) {
	if d.kind == None {
		return 0, 0, nil
	}
	err = d.withTop(func(top *os.File) (err error) {
		if d.kind == Image {
			bytes, inodes, err = imageUsage(top)
		} else {
			bytes, inodes, err = quotaUsage(top, d.project)
		}
		return err
	})
	return bytes, inodes, err
}

// Remove deletes the disk, or as much of it as exists. The container's
// processes must be gone.
func (d *Disk) Remove(ctx context.Context) error {
	if err := d.remove(ctx); err != nil {
		return fmt.Errorf("remove the container's disk: %w", err)
	}
	return nil
}

func (d *Disk) remove(ctx context.Context) error {
	d.manager.forget(d)
	d.mu.Lock()
	d.device = "" // The name is about to go to another disk.
	d.mu.Unlock()
	if d.kind == Project {
		// First, because removeTree may need room to move directories. It fails
		// where quotas have been turned off, and then there is nothing to clear.
		_ = d.Limit(Limits{})
	}
	// Whatever the kind: the record that names it may have been lost.
	if err := d.removeImage(); err != nil {
		return err
	}
	return removeTree(ctx, d.path())
}

var errNotMounted = errors.New("its image is not mounted")

// withTop calls use with the disk's top directory. It refuses an image's bare
// mount point, through which use would reach the depot's filesystem.
func (d *Disk) withTop(use func(top *os.File) error) error {
	top, err := openDir(unix.AT_FDCWD, d.path())
	if err != nil {
		return err
	}
	defer func() { _ = top.Close() }()
	if d.isImage() {
		var stat unix.Statx_t
		if err := unix.Statx(int(top.Fd()), "", unix.AT_EMPTY_PATH, 0, &stat); err != nil {
			return &fs.PathError{Op: "statx", Path: d.path(), Err: err}
		}
		if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
			return fmt.Errorf("%s: %w", d.path(), errNotMounted)
		}
	}
	return use(top)
}
