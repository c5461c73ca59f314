// Package sockpath reaches Unix sockets whose paths may be longer than the 107
// bytes that a socket address holds.
package sockpath

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Listen makes a socket at path, in place of any that is there. Closing the
// listener leaves the file. network is "unix" or "unixpacket".
func Listen(network, path string, mode os.FileMode) (*net.UnixListener, error) {
	_ = unix.Unlink(path) // bind reports what is in the way
	l, err := through(network, path, func(address *net.UnixAddr) (*net.UnixListener, error) {
		return net.ListenUnix(network, address)
	})
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	l.SetUnlinkOnClose(false) // the short name has lapsed
	if err := os.Chmod(path, mode); err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// Dial connects to the socket at path.
func Dial(network, path string) (*net.UnixConn, error) {
	conn, err := through(network, path, func(address *net.UnixAddr) (*net.UnixConn, error) {
		return net.DialUnix(network, nil, address)
	})
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", path, err)
	}
	return conn, nil
}

// through calls use with a short name for path that is valid meanwhile.
func through[T net.UnixListener | net.UnixConn](network, path string, use func(*net.UnixAddr) (*T, error)) (*T, error) {
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(dir) }()
	return use(&net.UnixAddr{Net: network, Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path))})
}
