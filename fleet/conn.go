package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

const (
	dialTimeout = 3 * time.Second
	// silenceTimeout ends a connection to a host that has vanished. It matches
	// the time after which the fleet calls a host down.
	silenceTimeout = 10 * time.Second
)

// A hostConn is a connection to a host of the fleet.
type hostConn struct {
	*tls.Conn
	socket syscall.RawConn
}

func dialHost(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	dialer := &tls.Dialer{Config: config, NetDialer: &net.Dialer{
		Timeout:         dialTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: silenceTimeout / 2, Interval: time.Second},
		Control:         func(_, _ string, socket syscall.RawConn) error { return boundSilence(socket, silenceTimeout) },
	}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, markRejection(err))
	}
	secured := conn.(*tls.Conn)
	socket, _ := secured.NetConn().(*net.TCPConn).SyscallConn() // It fails only for a nil connection.
	return hostConn{secured, socket}, nil
}

// Read is where a host's refusal of our certificate shows, as TLS 1.3 has it.
func (c hostConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	return n, markRejection(err)
}

func markRejection(err error) error {
	if isRejection(err) {
		return fault.Advise(fault.Denied.Wrap(err), "hosts and clients need current certificates of one CA")
	}
	return err
}

// AllowStalls is called by [client.Client.Dial]. The kernel takes a peer that does
// not read for a silent one, and a program in a container may take its time.
func (c hostConn) AllowStalls() error { return boundSilence(c.socket, 0) }

// boundSilence covers what keep-alives do not: data that is never acknowledged,
// which the kernel goes on sending for a quarter of an hour if limit is 0.
func boundSilence(socket syscall.RawConn, limit time.Duration) error {
	var err error
	controlErr := socket.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
	})
	return cmp.Or(controlErr, err)
}
