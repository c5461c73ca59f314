package initd

import "golang.org/x/sys/unix"

// openTerminal makes a terminal for all three standard streams.
func (j *job) openTerminal(stdio *[3]int, owner account, rows, columns uint16) error {
	master, err := unix.Open("/dev/pts/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	j.output[0].source, j.output[0].isTerminal = master, true
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	if err := resize(master, rows, columns); err != nil {
		return err
	}
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return errno
	}
	j.slave = int(slave)
	_ = unix.Fchown(j.slave, int(owner.uid), -1) // the child reports an id that is not mapped
	if owner.uid == 0 {
		// Root may become another user, who must still be able to open /dev/stdout.
		_ = unix.Fchmod(j.slave, 0o622) // cannot fail for root
	}
	for i := range stdio {
		if stdio[i], err = duplicate(j.slave); err != nil {
			return err
		}
	}
	// A descriptor of its own, so that input and output are polled apart.
	if j.input.fd, err = duplicate(master); err != nil {
		return err
	}
	return j.output[0].resume()
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// terminal returns the master of the job's terminal, or none.
func (j *job) terminal() int {
	if !j.output[0].isTerminal {
		return none
	}
	return j.output[0].source
}

// resize sets the size of the job's terminal, and of those of its later runs.
func (j *job) resize(rows, columns uint16) error {
	if j.service != nil {
		j.service.request.Rows, j.service.request.Columns = rows, columns
	}
	if j.pid == 0 {
		return nil
	}
	return resize(j.terminal(), rows, columns)
}

func resize(master int, rows, columns uint16) error {
	return unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
}

// copyTerminal is splice for a terminal.
func copyTerminal(master, file int, position int64, n int) (int, error) {
	n, err := unix.Read(master, scratch[:min(n, len(scratch))])
	if err != nil {
		return 0, err
	}
	return unix.Pwrite(file, scratch[:n], position)
}

// endOfFile returns what to type to end a terminal's input. The EOF character
// means that only at the start of a line; elsewhere it just sends the line.
func endOfFile(master int, midLine bool) []byte {
	settings, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return nil
	}
	eof := settings.Cc[unix.VEOF]
	if midLine && settings.Lflag&unix.ICANON != 0 {
		return []byte{eof, eof}
	}
	return []byte{eof}
}
