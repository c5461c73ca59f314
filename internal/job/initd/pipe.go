package initd

import "golang.org/x/sys/unix"

const (
	defaultPipeSize = 64 << 10
	// busyPipeSize is for a job that fills its pipe. What a pipe holds counts as
	// the container's memory, so they start small.
	busyPipeSize = 512 << 10
)

// stdioPipe makes a pipe that a job can open again as /dev/stdout, also after it
// has changed its user. The mode gives nothing away: the only path to a pipe is
// in /proc/PID/fd, which other users cannot enter.
func stdioPipe() (r, w int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return none, none, err
	}
	_ = unix.Fchmod(ends[0], 0o666) // cannot fail on a pipe of our own
	return ends[0], ends[1], nil
}

func widen(pipe int) {
	if size, _ := unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0); size < busyPipeSize {
		_, _ = unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, busyPipeSize) // only slower without
	}
}

func splice(pipe, to int, position *int64, n int) (int, error) {
	moved, err := unix.Splice(pipe, nil, to, position, n, unix.SPLICE_F_NONBLOCK)
	return int(moved), err
}

// relay is splice by way of a second pipe. A pipe is locked for as long as it is
// being written to a file; handing its pages on first lets the job keep writing.
func (d *daemon) relay(pipe, file int, position int64, n int) (int, error) {
	if d.relayPipe == nil {
		ends := new([2]int)
		if unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
			return splice(pipe, file, &position, n)
		}
		d.relayPipe = ends
		widen(ends[0])
	}
	n, err := splice(pipe, d.relayPipe[1], nil, n)
	for left := n; left > 0 && err == nil; {
		var moved int
		if moved, err = splice(d.relayPipe[0], file, &position, left); err != nil {
			// What is left in it must not reach another job's spool.
			closeAll(d.relayPipe[:])
			d.relayPipe = nil
		}
		left -= moved
	}
	return n, err
}
