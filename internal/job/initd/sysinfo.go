package initd

import (
	"bytes"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// answerSysinfo makes sysinfo agree with /proc/meminfo, where the server shows
// the memory limit. libc's sysconf and busybox's free get their figures from it.
func (c *interceptedCall) answerSysinfo() {
	var info unix.Sysinfo_t
	_, _, errno := unix.RawSyscall(unix.SYS_SYSINFO, uintptr(unsafe.Pointer(&info)), initwire.DirectSysinfo, 0)
	if total := memTotal(); errno == 0 && total != 0 && total < info.Totalram*uint64(info.Unit) {
		// The JVM ignores its cgroup unless the machine has more memory than that.
		total += uint64(unix.Getpagesize())
		info = unix.Sysinfo_t{Uptime: info.Uptime, Loads: info.Loads, Procs: info.Procs, Totalram: total, Freeram: total, Unit: 1}
		if copyValue(unix.ProcessVMWritev, c.pid, c.args[0], &info) == nil {
			c.respond(response{})
			return
		}
	}
	// With no limit, or for a bad address, the kernel has the right answer.
	c.respond(response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// memTotal returns the first figure of /proc/meminfo in bytes, or 0.
func memTotal() uint64 {
	fd, err := unix.Open("/proc/meminfo", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer closeFD(&fd)
	n, _ := unix.Read(fd, scratch[:64])
	figure, _, _ := bytes.Cut(bytes.TrimPrefix(scratch[:max(n, 0)], []byte("MemTotal:")), []byte("kB"))
	kib, _ := strconv.ParseUint(string(bytes.TrimSpace(figure)), 10, 64)
	return kib << 10
}
