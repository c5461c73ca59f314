package transfer

import (
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// helperMemory is set aside for what the helper itself allocates in the cgroup.
const helperMemory = 2 << 20

// A memoryAccount makes files in a tmpfs, such as /dev/shm, count against the
// container's memory limit. The kernel charges a page to the cgroup of the
// process that writes it, so the helper joins the container's before its first
// such write. A helper that writes only to disks stays out, where the
// container's limits and its freezer cannot get in the way.
type memoryAccount struct {
	available, used uint64
	joined          bool
}

// charge refuses what would not fit. Left to the kernel, that would kill a
// process and so stop the container.
func (a *memoryAccount) charge(f *os.File, bytes int) error {
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &filesystem); err != nil || filesystem.Type != unix.TMPFS_MAGIC {
		return err
	}
	if a.used += uint64(bytes); a.used+helperMemory > a.available {
		return fault.Exhausted.New("files there count as memory, and would pass the container's memory limit",
			"copy to a directory on the container's disk, or raise the limit")
	}
	if a.joined {
		return nil
	}
	a.joined = true
	debug.SetGCPercent(25) // By default the heap grows to 4 MiB before it is first collected.
	if _, err := unix.Write(cgroupFD, []byte("0")); err != nil {
		return fmt.Errorf("join the container's cgroup: %w", err)
	}
	return nil
}
