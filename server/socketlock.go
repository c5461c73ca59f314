package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
)

// lockSocket claims the socket's path, so that of two servers that start at
// once only one takes the other's socket for a stale one.
func lockSocket(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("make the socket's directory: %w", err)
	}
	var dir unix.Stat_t
	if err := unix.Stat(filepath.Dir(path), &dir); err != nil {
		return nil, fmt.Errorf("find the socket's directory: %w", err)
	}
	// The lock is not beside the socket, because the default directory is /tmp,
	// where any user could make the file and hold it.
	name := fmt.Sprintf("/run/warden-%x-%x-%.108s.lock", dir.Dev, dir.Ino, filepath.Base(path))
	lock, err := os.OpenFile(name, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the socket: %w", err)
	}
	if err := depot.Lock(lock); err != nil {
		_ = lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errSocketHeld(path)
		}
		return nil, fmt.Errorf("lock the socket: %w", err)
	}
	unlock = func() { _, _ = os.Remove(name), lock.Close() }
	if err := checkSocketPath(path); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func errSocketHeld(path string) error {
	return fault.New(fmt.Sprintf("socket %s is held by another server", path),
		"stop that server, or give this one its own server.unix_domain_path")
}

// checkSocketPath fails if what is at path must not be replaced.
func checkSocketPath(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil // If the path is unusable, bind says why.
	}
	if info.Mode().Type() == fs.ModeSocket {
		// The original server takes no lock, but it does answer.
		if servedByRoot(path) {
			return errSocketHeld(path)
		}
		return nil
	}
	if !isPlanted(path, info) {
		return fault.New(path+" exists and is not a socket", "move it away, or change server.unix_domain_path")
	}
	return nil
}

// servedByRoot reports whether root listens at path. No other user can run a server.
func servedByRoot(path string) bool {
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	file, err := conn.(*net.UnixConn).File()
	if err != nil {
		return true
	}
	defer func() { _ = file.Close() }()
	listener, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err != nil || listener.Uid == 0
}

// isPlanted reports whether a file is another user's, in a directory such as
// /tmp that everyone can write to.
func isPlanted(path string, file fs.FileInfo) bool {
	dir, err := os.Stat(filepath.Dir(path))
	return err == nil && dir.Mode()&0o002 != 0 && file.Sys().(*syscall.Stat_t).Uid != 0
}

// clearSocketPath removes a stale socket, or renames a planted file, which may
// be of value to its owner. The caller has locked the path.
func clearSocketPath(path string) error {
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return nil // If the path is unusable, bind says why.
	case info.Mode().Type() == fs.ModeSocket:
		return os.Remove(path)
	case isPlanted(path, info):
		return os.Rename(path, path+"."+rand.Text())
	}
	return nil
}
