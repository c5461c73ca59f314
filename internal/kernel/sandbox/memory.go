package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/thread"
)

const (
	shmDir      = "/dev/shm"
	meminfoPath = "/proc/meminfo"

	// unlimitedShm is the size of /dev/shm without a limit, as a share of the host's memory.
	unlimitedShm = "50%"

	// ownSource is the source name of the filesystems that ShowMemory changes.
	// It tells them from a client's bind mounts at the same paths.
	ownSource = "warden"
)

// ShowMemory makes /proc/meminfo and the size of /dev/shm agree with the
// container's memory limit, for the kernel keeps neither per cgroup. A limit that
// is no less than the host's memory brings back the host's figures. A bind mount
// at either path is left alone.
func (l *Launcher) ShowMemory(s *Sandbox, limit uint64) error {
	// The kernel visits every block device to say how much memory it has.
	limited := limit < l.hostMemory || limit < hostMemory()
	mounts, err := s.mounts()
	if err != nil {
		return err
	}
	return thread.Run(func() error {
		if err := s.join(unix.CLONE_NEWNS); err != nil {
			return err
		}
		if !limited {
			return errors.Join(mounts.resizeShm(unlimitedShm), mounts.uncoverMeminfo())
		}
		// The resize comes first, because a failed cover leaves the thread in another namespace.
		return errors.Join(mounts.resizeShm(strconv.FormatUint(limit, 10)), l.coverMeminfo(s, mounts, meminfo(limit)))
	})
}

// ShowsMemory reports whether ShowMemory has been completed for a limit below the
// host's memory. It costs a small part of what that does.
func (s *Sandbox) ShowsMemory(limit uint64) bool {
	root, err := s.Root()
	if err != nil {
		return false
	}
	defer func() { _ = root.Close() }()
	// The path alone is opened first, since a client may have mounted anything there.
	fd, err := unix.Openat2(int(root.Fd()), meminfoPath, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	want := meminfo(limit)
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Nlink != 0 || stat.Size != int64(len(want)) {
		return false
	}
	have, _ := os.ReadFile("/proc/self/fd/" + strconv.Itoa(fd))
	return bytes.Equal(have, want)
}

func hostMemory() uint64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // It fails only for a bad address.
	return host.Totalram * uint64(host.Unit)
}

// A mountTable lists a container's mounts. Its methods need a thread in that
// container's mount namespace.
type mountTable []*mountinfo.Info

func (s *Sandbox) mounts() (mountTable, error) {
	file, err := s.open("mountinfo")
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return mountinfo.GetMountsFromReader(file, nil)
}

// source returns the source name of the mount that holds path, or "" if there is
// no such file. A job cannot change the answer for a mount point, since it can
// neither rename one nor mount.
func (t mountTable) source(path string) string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &stat) != nil {
		return ""
	}
	i := slices.IndexFunc(t, func(m *mountinfo.Info) bool { return uint64(m.ID) == stat.Mnt_id })
	if i < 0 {
		return ""
	}
	return t[i].Source
}

func (t mountTable) resizeShm(size string) error {
	if t.source(shmDir) != ownSource {
		return nil
	}
	return mount.Reconfigure(shmDir, "size", size)
}

func (t mountTable) uncoverMeminfo() error {
	if t.source(meminfoPath) != ownSource {
		return nil
	}
	return os.NewSyscallError("unmount "+meminfoPath, unix.Unmount(meminfoPath, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
}

func (l *Launcher) coverMeminfo(s *Sandbox, mounts mountTable, text []byte) error {
	switch mounts.source(meminfoPath) {
	case "proc":
		return l.mountMeminfo(s, text)
	case ownSource:
		// Programs such as top keep the file open, so it is changed in place.
		// The text has a fixed length, and readers never find it empty.
		file, err := os.OpenFile(meminfoPath, os.O_WRONLY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		_, err = file.Write(text)
		return errors.Join(err, file.Close())
	}
	return nil
}

// mountMeminfo mounts a file of the base namespace on /proc/meminfo. The file
// belongs to the host's root, so no job can change it, and once it is unlinked
// it lasts exactly as long as the mount.
func (l *Launcher) mountMeminfo(s *Sandbox, text []byte) error {
	if err := l.base.enter(); err != nil {
		return err
	}
	dev, err := os.OpenRoot("/dev")
	if err != nil {
		return err
	}
	defer func() { _ = dev.Close() }()
	name := fmt.Sprintf("meminfo.%d", s.pid)
	defer func() { _ = dev.Remove(name) }()
	if err := dev.WriteFile(name, text, 0o444); err != nil {
		return err
	}
	file, err := mount.Clone("/dev/"+name, mount.NoSetuid|mount.NoDevice)
	if err != nil {
		return err
	}
	defer file.Release()
	if err := s.join(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return file.Attach(meminfoPath)
}

// meminfo returns the /proc/meminfo of a machine with limit bytes of memory, all
// of it free, and no swap. A plain file cannot follow the memory's use. Parsers
// expect the other lines, so they are there as 0.
func meminfo(limit uint64) (text []byte) {
	sizes := map[string]uint64{"MemTotal": limit, "MemFree": limit, "MemAvailable": limit, "CommitLimit": limit}
	for _, name := range []string{
		"MemTotal", "MemFree", "MemAvailable", "Buffers", "Cached", "SwapCached", "Active", "Inactive",
		"Active(anon)", "Inactive(anon)", "Active(file)", "Inactive(file)", "Unevictable", "Mlocked",
		"SwapTotal", "SwapFree", "Dirty", "Writeback", "AnonPages", "Mapped", "Shmem", "Slab", "SReclaimable",
		"SUnreclaim", "KernelStack", "PageTables", "CommitLimit", "Committed_AS",
	} {
		text = fmt.Appendf(text, "%-16s%12d kB\n", name+":", sizes[name]>>10)
	}
	return text
}
