package image

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/thread"
)

// openStacked returns the root of one writable tree that shows the lower
// layers, topmost first, and stores every change to them in upper. So the kernel
// writes the whiteouts and copies the parents that it will later read.
//
// The mount is in no namespace and ends when the file is closed, so a crash
// cannot leave it behind. It works in the directory scratch, which the caller removes.
func openStacked(lowers []string, upper, scratch string) (root *os.File, err error) {
	if len(lowers) == 0 {
		return os.Open(upper)
	}
	work, target := filepath.Join(scratch, "work"), filepath.Join(scratch, "root")
	if err := cmp.Or(os.Mkdir(work, 0o700), os.Mkdir(target, 0o700)); err != nil {
		return nil, err
	}
	err = thread.Run(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return os.NewSyscallError("mount", err)
		}
		// Directories are named by their descriptors. That keeps the options within
		// the one page that the kernel allows, and free of a path's commas.
		var names []string
		for _, dir := range append([]string{upper, work}, lowers...) {
			fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
			if err != nil {
				return &os.PathError{Op: "open", Path: dir, Err: err}
			}
			defer unix.Close(fd)
			names = append(names, strconv.Itoa(fd))
		}
		target, err := filepath.Abs(target)
		if err := cmp.Or(err, os.Chdir("/proc/self/fd")); err != nil {
			return err
		}
		// With these options upper is an ordinary layer whatever the kernel's defaults
		// are, and a commit's renames are seen. The pull syncs once, after its last layer.
		options := fmt.Sprintf("upperdir=%s,workdir=%s,lowerdir=%s,volatile,redirect_dir=follow,index=off,metacopy=off", names[0], names[1], strings.Join(names[2:], ":"))
		if err := mount.New("overlay", target, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options); err != nil {
			return fault.Unsupported.Wrap(fault.Advise(err, "images need overlayfs, and a depot on ext4, XFS or Btrfs; dmesg has the reason"))
		}
		if root, err = os.Open(target); err != nil {
			return err
		}
		// The thread's end would do this too, but perhaps only after root is closed.
		return os.NewSyscallError("umount", unix.Unmount(target, unix.MNT_DETACH))
	})
	return root, err
}
