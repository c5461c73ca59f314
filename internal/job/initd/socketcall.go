package initd

import "golang.org/x/sys/unix"

// answerSocketcall makes the socket that a 32-bit x86 program asks for.
//
// socketcall passes the address family in memory, where a seccomp filter cannot
// read it. Init uses the native call, which the same filter does check. A caller
// that changes its memory meanwhile gains nothing, since its own call never runs.
func (c *interceptedCall) answerSocketcall() error {
	var args struct{ family, kind, protocol int32 }
	if err := copyValue(unix.ProcessVMReadv, c.pid, uint64(uint32(c.args[1])), &args); err != nil {
		return err
	}
	fd, err := unix.Socket(int(args.family), int(args.kind)|unix.SOCK_CLOEXEC, int(args.protocol))
	if err != nil {
		return err
	}
	defer closeFD(&fd)
	return c.respondWithFD(fd, uint32(args.kind&unix.SOCK_CLOEXEC))
}
