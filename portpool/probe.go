package portpool

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// probe returns ErrTaken if a host process holds the port where h wants it.
// It binds without listening, so it never accepts a connection.
func probe(h holder, port uint16) error {
	err := bind(h, port)
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("%s port %d is %w by a process on the host", h.protocol, port, ErrTaken)
	}
	if err != nil {
		return fmt.Errorf("check %s port %d: %w", h.protocol, port, err)
	}
	return nil
}

func bind(h holder, port uint16) error {
	var kind int
	switch h.protocol {
	case "tcp":
		kind = unix.SOCK_STREAM
	case "udp":
		kind = unix.SOCK_DGRAM
	default:
		return unix.EPROTONOSUPPORT
	}
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	// For TCP this overlooks connections in TIME_WAIT. For UDP it would
	// overlook live servers.
	if kind == unix.SOCK_STREAM {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return err
		}
	}
	local := &unix.SockaddrInet4{Port: int(port)}
	copy(local.Addr[:], h.address.AsSlice())
	return unix.Bind(fd, local)
}
