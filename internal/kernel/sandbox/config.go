package sandbox

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/storage/rootfs"
)

// inert are the flags of a mount that holds no programs or devices.
const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// capabilities let a container's root own its files and processes. None
// reaches its mounts, network or limits.
var capabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
	// Init needs this one to answer the calls that seccomp hands it. It passes it to no job.
	"CAP_SYS_PTRACE",
}

// maskedPaths tell any user about the host. Files that only the host's root
// may use, such as /proc/kcore and /proc/sysrq-trigger, need no mask.
var maskedPaths = []string{"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/keys", "/proc/scsi", "/sys/firmware"}

// config describes the container to libcontainer, with its root in buildDir.
func (s Spec) config(userNS *os.File) *configs.Config {
	var ids []configs.IDMap
	for _, r := range s.IDs.Ranges() {
		ids = append(ids, configs.IDMap{ContainerID: int64(r.ContainerID), HostID: int64(r.HostID), Size: int64(r.Size)})
	}
	granted := s.SetID.capabilities()
	return &configs.Config{
		Rootfs:   filepath.Join(buildDir, rootfs.Dir),
		Hostname: s.ID,
		Namespaces: configs.Namespaces{
			{Type: configs.NEWUSER, Path: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), userNS.Fd())},
			{Type: configs.NEWPID}, {Type: configs.NEWNS}, {Type: configs.NEWNET},
			{Type: configs.NEWIPC}, {Type: configs.NEWUTS}, {Type: configs.NEWCGROUP},
		},
		UIDMappings:     ids,
		GIDMappings:     ids,
		Capabilities:    &configs.Capabilities{Bounding: granted, Effective: granted, Permitted: granted},
		NoNewPrivileges: !s.SetID.Honour,
		Cgroups:         &cgroups.Cgroup{Path: s.CgroupPath, Resources: &cgroups.Resources{Devices: deviceRules()}},
		RootPropagation: unix.MS_REC | unix.MS_PRIVATE,
		Mounts:          kernelMounts(),
		MaskPaths:       maskedPaths,
		ReadonlyPaths:   []string{"/proc/sys"},
		Sysctl: map[string]string{
			// A nested user namespace would give back every capability.
			"user.max_user_namespaces": "0",
			// The network namespace is the container's alone, so a low port proves nothing.
			"net.ipv4.ip_unprivileged_port_start": "0",
		},
	}
}

func kernelMounts() []*configs.Mount {
	fs := func(fstype, target string, flags int, options string) *configs.Mount {
		return &configs.Mount{Source: fstype, Device: fstype, Destination: target, Flags: flags, Data: options}
	}
	shm := fs("tmpfs", shmDir, unix.MS_NOSUID|unix.MS_NODEV, "mode=1777,size="+unlimitedShm)
	shm.Source = ownSource
	return []*configs.Mount{
		fs("proc", "/proc", inert, ""),
		fs("sysfs", "/sys", inert|unix.MS_RDONLY, ""),
		// Language runtimes size their heaps and thread pools by what they read
		// here. libcontainer mounts whichever version the host runs.
		fs("cgroup", cgroupFS, inert|unix.MS_RDONLY, ""),
		// Terminals come from one pool for the whole host.
		fs("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,gid=5,max=256"),
		fs("mqueue", "/dev/mqueue", inert, ""),
		shm,
	}
}
