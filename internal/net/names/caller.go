package names

import (
	"errors"
	"net"
	"net/rpc"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// openTimeout lets a container have its answer from a resolver whose server hangs.
	openTimeout = 3 * time.Second
	// changeTimeout covers the start of a resolver on a busy host.
	changeTimeout = 20 * time.Second
)

// A caller makes calls between the server and the resolver. It hangs up on a peer
// that does not answer, whereupon the server replaces the resolver.
type caller struct {
	client  *rpc.Client
	timeout time.Duration
}

func newCaller(conn net.Conn, timeout time.Duration) caller {
	return caller{rpc.NewClient(conn), timeout}
}

func (c caller) call(method string, argument any) error {
	defer time.AfterFunc(c.timeout, c.hangUp).Stop()
	return c.client.Call(method, argument, new(struct{}))
}

func (c caller) hangUp() { _ = c.client.Close() }

// isRefusal tells the peer's own error from a failure to reach it.
func isRefusal(err error) bool {
	_, refused := errors.AsType[rpc.ServerError](err)
	return refused
}

// socketPair returns a connection, and its other end for a child process.
func socketPair() (ours net.Conn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "socket")
	if ours, err = fileConn(os.NewFile(uintptr(fds[0]), "socket")); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// fileConn turns a socket's file into a connection.
func fileConn(file *os.File) (net.Conn, error) {
	defer func() { _ = file.Close() }()
	return net.FileConn(file)
}
