package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

const resolvName, stagedResolvName = "resolv.conf", ".resolv.conf.new"

// NameServers returns the servers in a result of [ResolvConf].
func NameServers(conf []byte) (servers []netip.Addr) {
	for line := range bytes.Lines(conf) {
		if rest, found := bytes.CutPrefix(line, []byte("nameserver ")); found {
			if server, ok := reachableServer(bytes.Fields(rest)); ok {
				servers = append(servers, server)
			}
		}
	}
	return servers
}

// WithResolver returns a result of [ResolvConf] with one server in place of its own.
// With bareFirst, a name that has no dot is tried as it is before the search list.
func WithResolver(conf []byte, server netip.Addr, bareFirst bool) []byte {
	changed := fmt.Appendf(nil, "nameserver %s\n", server)
	for line := range bytes.Lines(conf) {
		if !bytes.HasPrefix(line, []byte("nameserver ")) && !bytes.HasPrefix(line, []byte("#")) {
			changed = append(changed, line...)
		}
	}
	if bareFirst {
		changed = append(changed, "options ndots:0\n"...)
	}
	return changed
}

// openWithin opens a path of a running container. It follows no link out of dir
// and enters no mount, where it could meet the host's files.
func openWithin(dir *os.File, path string, flags uint64) (*os.File, error) {
	how := &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_MAGICLINKS}
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o600
	}
	fd, err := unix.Openat2(int(dir.Fd()), path, how)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// HasResolvConf reports whether the /etc/resolv.conf beneath a running container's
// root holds just conf.
func HasResolvConf(root *os.File, conf []byte) bool {
	file, err := openWithin(root, "/etc/"+resolvName, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() != int64(len(conf)) {
		return false
	}
	held, _ := io.ReadAll(io.LimitReader(file, int64(len(conf))))
	return bytes.Equal(held, conf)
}

// SetResolvConf replaces the /etc/resolv.conf beneath a running container's root.
// One that the client mounted there stays.
func SetResolvConf(root *os.File, conf []byte, owner int) error {
	old, err := openWithin(root, "/etc/"+resolvName, unix.O_PATH|unix.O_NOFOLLOW)
	if errors.Is(err, unix.EXDEV) {
		return nil
	} else if err == nil {
		_ = old.Close()
	}
	etc, err := openWithin(root, "/etc", unix.O_PATH|unix.O_DIRECTORY)
	if err == nil {
		err = errors.Join(replaceWithin(etc, conf, owner), etc.Close())
	}
	if err != nil {
		return fmt.Errorf("write the container's /etc/resolv.conf: %w", err)
	}
	return nil
}

func replaceWithin(etc *os.File, conf []byte, owner int) error {
	dir := int(etc.Fd())
	_ = unix.Unlinkat(dir, stagedResolvName, 0) // the open reports what is in the way
	file, err := openWithin(etc, stagedResolvName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	_, err = file.Write(conf)
	if err = errors.Join(err, file.Chown(owner, owner), file.Chmod(0o644), file.Close()); err == nil {
		err = unix.Renameat(dir, stagedResolvName, dir, resolvName)
	}
	if err != nil {
		_ = unix.Unlinkat(dir, stagedResolvName, 0)
	}
	return err
}
