package initd

import (
	"bytes"
	"strconv"

	"golang.org/x/sys/unix"
)

// answerSysinfo makes sysinfo agree with /proc/meminfo, where the server shows
// the memory limit. libc's sysconf and busybox's free get their figures from it.
//
// It does not ask the kernel, which would visit every block device of the host.
func (c *interceptedCall) answerSysinfo() {
	if total := shownMemory(); total != 0 {
		// The JVM ignores its cgroup unless the machine has more memory than that.
		total += uint64(unix.Getpagesize())
		info := unix.Sysinfo_t{Uptime: uptime(), Totalram: total, Freeram: total, Unit: 1}
		info.Loads, info.Procs = loads()
		if copyValue(unix.ProcessVMWritev, c.pid, c.args[0], &info) == nil {
			c.respond(response{})
			return
		}
	}
	// With no limit, or for a bad address, the kernel has the right answer.
	c.respond(response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// shownMemory returns the first figure of /proc/meminfo in bytes, or 0 if that is
// the kernel's own file.
func shownMemory() uint64 {
	fd, err := unix.Open("/proc/meminfo", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer closeFD(&fd)
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil || fs.Type == unix.PROC_SUPER_MAGIC {
		return 0
	}
	n, _ := unix.Read(fd, scratch[:64])
	figure, _, _ := bytes.Cut(bytes.TrimPrefix(scratch[:max(n, 0)], []byte("MemTotal:")), []byte("kB"))
	return number(bytes.TrimSpace(figure)) << 10
}

// uptime rounds up, as the kernel does.
func uptime() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // The clock exists.
	return now.Sec + min(now.Nsec, 1)
}

// loads reads /proc/loadavg, such as "0.20 0.18 0.12 1/80 11206".
func loads() (averages [3]uint64, threads uint16) {
	fd, err := unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return averages, 0
	}
	defer closeFD(&fd)
	n, _ := unix.Read(fd, scratch[:128])
	rest := scratch[:max(n, 0)]
	next := func(end string) uint64 {
		var field []byte
		field, rest, _ = bytes.Cut(rest, []byte(end))
		return number(field)
	}
	for i := range averages {
		hundredths := next(".") * 100
		hundredths += next(" ")
		averages[i] = (hundredths<<unix.SI_LOAD_SHIFT + 99) / 100
	}
	next("/")
	return averages, uint16(next(" "))
}

// number returns 0 for what is not one.
func number(digits []byte) uint64 {
	n, _ := strconv.ParseUint(string(digits), 10, 64)
	return n
}
