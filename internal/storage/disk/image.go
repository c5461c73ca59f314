package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

func (d *Disk) imagePath() string { return filepath.Join(d.dir, "disk.img") }

// loopLink is a symbolic link to the loop device that the image was last given.
func (d *Disk) loopLink() string { return filepath.Join(d.dir, "disk.loop") }

func (d *Disk) createImage() error {
	t, err := d.manager.template(d.layout)
	if err != nil {
		return err
	}
	image, err := os.OpenFile(d.imagePath(), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = image.Close() }()
	disableCopyOnWrite(image)
	if err := t.writeTo(image); err != nil {
		return err
	}
	return d.attachAndMount(image)
}

// disableCopyOnWrite has btrfs overwrite an image in place. Otherwise each
// overwrite needs new space, which a full depot does not have, and fragments the
// file. It works only on an empty file. Other filesystems refuse the flag and
// do not need it.
func disableCopyOnWrite(image *os.File) {
	const noCopyOnWrite = 0x800000 // FS_NOCOW_FL
	if flags, err := unix.IoctlGetUint32(int(image.Fd()), unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(int(image.Fd()), unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
	}
}

func (d *Disk) remountImage() error {
	image, err := os.OpenFile(d.imagePath(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = image.Close() }()
	// A running container still has the filesystem mounted. Through the same
	// device the kernel shares it; through another it would corrupt it.
	device, err := os.Readlink(d.loopLink())
	if errors.Is(err, fs.ErrNotExist) {
		return d.attachAndMount(image)
	} else if err != nil {
		return err
	}
	loop, err := reopenLoop(device, image)
	if errors.Is(err, errDetached) {
		return d.attachAndMount(image)
	} else if err != nil {
		return err
	}
	defer func() { _ = loop.Close() }()
	return d.mount(loop)
}

// attachAndMount records the device before it mounts. Until then only our
// descriptor holds the device, so a crash leaves none that is not recorded.
func (d *Disk) attachAndMount(image *os.File) error {
	loop, err := attachLoop(image)
	if err != nil {
		return err
	}
	defer func() { _ = loop.Close() }()
	if err := removeFile(d.loopLink()); err != nil {
		return err
	}
	if err := os.Symlink(loop.Name(), d.loopLink()); err != nil {
		return err
	}
	return d.mount(loop)
}

func (d *Disk) mount(loop *os.File) error {
	mount, err := mountDetached(loop, d.layout)
	if err != nil {
		return err
	}
	defer func() { _ = mount.Close() }()
	// Otherwise the first allocation loads the bitmap of every block group, which
	// takes 14 ms and megabytes of cache. Where /sys is read-only, so be it.
	for _, name := range []string{"mb_prefetch", "mb_prefetch_limit"} {
		_ = tune(loop.Name(), name, 1)
	}
	if err := unix.MoveMount(int(mount.Fd()), "", unix.AT_FDCWD, d.path(), unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return &fs.PathError{Op: "mount", Path: d.path(), Err: err}
	}
	return nil
}

func mountDetached(loop *os.File, l layout) (*os.File, error) {
	options := []string{
		"discard",                   // deleted files give their space back to the depot
		"noinit_itable",             // holes already read as zeros
		"no_prefetch_block_bitmaps", // would cost megabytes of kernel memory for each image
	}
	if !l.durable {
		options = append(options, "nobarrier")
	}
	if l.kind == QuotaImage {
		options = append(options, "prjquota")
	}
	fail := func(err error) (*os.File, error) {
		return nil, fmt.Errorf("mount %s as ext4: %w", loop.Name(), err)
	}
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return fail(err)
	}
	defer func() { _ = unix.Close(config) }()
	if err := unix.FsconfigSetString(config, "source", loop.Name()); err != nil {
		return fail(err)
	}
	for _, option := range options {
		if err := unix.FsconfigSetFlag(config, option); err != nil {
			return fail(fmt.Errorf("option %s: %w", option, err))
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return fail(err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return fail(err)
	}
	return os.NewFile(uintptr(mount), loop.Name()), nil
}

// unmountImage detaches lazily, since a reader on the host may have a log open.
// The loop device frees itself when the last user goes.
func (d *Disk) unmountImage() error {
	err := unix.Unmount(d.path(), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "unmount", Path: d.path(), Err: err}
	}
	return nil
}

func (d *Disk) removeImage() error {
	if err := d.unmountImage(); err != nil {
		return err
	}
	return errors.Join(removeFile(d.imagePath()), removeFile(d.loopLink()))
}

// fitImage returns the byte limit to enforce when asked for limit.
func (d *Disk) fitImage(limit uint64) (uint64, error) {
	info, err := os.Stat(d.imagePath())
	if err != nil {
		return 0, err
	}
	capacity := uint64(capacityOf(info.Size()))
	if limit > capacity {
		return 0, fault.Advise(fault.Invalid.Errorf("disk limit of %d bytes is above the container's disk size of %d", limit, capacity),
			"ask for less, or raise server.quota.image_size and create the container again")
	}
	return cmp.Or(limit, capacity), nil
}

// holdBack limits the ext4 filesystem at top by reserving all its other blocks.
// Unlike the blocks reserved for root, no user or capability reaches these.
func holdBack(top *os.File, limit uint64) error {
	device, err := loopDeviceOf(top)
	if err != nil {
		return err
	}
	var space unix.Statfs_t
	if err := unix.Fstatfs(int(top.Fd()), &space); err != nil {
		return &fs.PathError{Op: "statfs", Path: top.Name(), Err: err}
	}
	return tune(device, "reserved_clusters", space.Blocks-min(limit/blockSize, space.Blocks))
}

// identify notes which device an image is mounted from.
func (d *Disk) identify(top *os.File) (err error) {
	if d.isImage() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.device, err = loopDeviceOf(top)
	}
	return err
}

// tune changes a setting of the ext4 filesystem that is mounted from device.
func tune(device, name string, value uint64) error {
	return os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), name), strconv.AppendUint(nil, value, 10), 0)
}

func imageUsage(top *os.File) (bytes, inodes uint64, err error) {
	const reservedInodes = 10 // ext4's own, which always count as used
	var space unix.Statfs_t
	if err := unix.Fstatfs(int(top.Fd()), &space); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: top.Name(), Err: err}
	}
	return (space.Blocks - space.Bfree) * blockSize, space.Files - space.Ffree - reservedInodes, nil
}

// tryImage mounts and limits a small image in memory, attached nowhere.
func tryImage(kind Kind) error {
	image, err := format(layout{kind: kind}, capacityUnit)
	if err != nil {
		return err
	}
	defer func() { _ = image.Close() }()
	loop, err := attachLoop(image)
	if err != nil {
		return err
	}
	defer func() { _ = loop.Close() }()
	mount, err := mountDetached(loop, layout{kind: kind})
	if err != nil {
		return err
	}
	defer func() { _ = mount.Close() }()
	top, err := openDir(int(mount.Fd()), ".")
	if err != nil {
		return err
	}
	defer func() { _ = top.Close() }()
	if kind == Image {
		return holdBack(top, capacityUnit)
	}
	if !enforcesProjects(top) {
		return errors.New("project quotas are not enforced")
	}
	return setQuota(top, 1, Limits{BytesHard: capacityUnit})
}
