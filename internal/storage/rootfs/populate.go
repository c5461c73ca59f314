package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/confine"
	"github.com/warden/warden/internal/kernel/idmap"
)

const resolvConfFile = "/etc/resolv.conf"

// Identity is what a container's /etc says about it.
type Identity struct {
	Hostname   string
	Address    netip.Addr
	ResolvConf []byte
	IDs        idmap.Map
}

// Populate gives the root at Dir what every container has, whatever its rootfs
// lacks: the users root and vcap, their homes, /run, /tmp, mount points,
// /etc/mtab and the files of Identity. The calling thread must be the one that called Mount.
func Populate(id Identity) error {
	if err := id.populate(); err != nil {
		return fmt.Errorf("set up the rootfs: %w", err)
	}
	return nil
}

// Refresh is Populate for a root that a container has used. Only the name servers
// can have changed, and the other files are the container's by now.
func Refresh(id Identity) error {
	if old, _ := confine.ReadFile(Dir, resolvConfFile, int64(len(id.ResolvConf))); bytes.Equal(old, id.ResolvConf) {
		return nil
	}
	return confined(Dir, func() error {
		err := replaceFile(resolvConfFile, id.ResolvConf, int(id.IDs.Block))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENOTEMPTY) {
			return nil // The container has put something else there.
		}
		return err
	})
}

func (id Identity) populate() error {
	users, err := readAccounts(Dir, passwdFile)
	if err != nil {
		return err
	}
	groups, err := readAccounts(Dir, groupFile)
	if err != nil {
		return err
	}
	return confined(Dir, func() error {
		if err := id.makeDirectories(); err != nil {
			return err
		}
		return id.writeEtc(users, groups)
	})
}

// confined runs fn with dir as the calling thread's root, so that the links of
// a rootfs lead nowhere else. Nothing runs in there yet that could race it, and
// no /proc offers a way out.
func confined(dir string, fn func() error) error {
	root, err := os.Open("/")
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	cwd, err := os.Open(".")
	if err != nil {
		return err
	}
	defer func() { _ = cwd.Close() }()
	if err := unix.Chroot(dir); err != nil {
		return os.NewSyscallError("chroot", err)
	}
	if err = os.Chdir("/"); err == nil {
		err = fn()
	}
	return errors.Join(err, root.Chdir(), unix.Chroot("."), cwd.Chdir())
}

func (id Identity) makeDirectories() error {
	// These are mounted on from outside the root, so they may not be links.
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
			if err := os.Remove(dir); err != nil {
				return err
			}
		}
	}
	for _, dir := range []struct {
		path string
		mode fs.FileMode
	}{
		{"/dev", 0o755}, {"/proc", 0o555}, {"/sys", 0o555}, {"/etc", 0o755},
		{"/root", 0o700}, {"/run", 0o755}, {"/tmp", 0o777 | fs.ModeSticky}, {userHome, 0o755},
	} {
		if info, err := os.Stat(dir.path); err == nil && info.IsDir() {
			continue
		}
		if _, err := Make(dir.path, fs.ModeDir|dir.mode, id.IDs); err != nil {
			return err
		}
	}
	if err := os.Chown(userHome, int(id.IDs.UID), int(id.IDs.UID)); err != nil {
		return err
	}
	// An ordinary user on the host reads the app's files in the upper directory.
	return errors.Join(letAllTraverse("/home"), letAllTraverse(userHome))
}

func letAllTraverse(dir string) error {
	info, err := os.Stat(dir)
	if err != nil || info.Mode()&0o111 == 0o111 {
		return err
	}
	return os.Chmod(dir, info.Mode()|0o111)
}

func (id Identity) writeEtc(users, groups accounts) error {
	shell := "/bin/bash"
	if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	files := id.files()
	files[passwdFile], files[groupFile] = users.withUsers(id.IDs.UID, shell).bytes(), groups.withGroups(id.IDs.UID).bytes()
	for path, content := range files {
		if err := replaceFile(path, content, int(id.IDs.Block)); err != nil {
			return err
		}
	}
	return linkMtab(int(id.IDs.Block))
}

// files returns those that are written anew for every container.
func (id Identity) files() map[string][]byte {
	return map[string][]byte{
		"/etc/hostname": []byte(id.Hostname + "\n"),
		"/etc/hosts":    fmt.Appendf(nil, "127.0.0.1 localhost\n%s %s\n", id.Address, id.Hostname),
		resolvConfFile:  id.ResolvConf,
	}
}

// linkMtab makes /etc/mtab a link to the kernel's table. Old images hold an
// empty or stale file there, which df and mount would believe.
func linkMtab(owner int) error {
	const mtab = "/etc/mtab"
	if _, err := os.Readlink(mtab); err == nil {
		return nil
	}
	if err := os.RemoveAll(mtab); err != nil {
		return err
	}
	return errors.Join(os.Symlink("/proc/self/mounts", mtab), os.Lchown(mtab, owner, owner))
}

// replaceFile does not write through what is at path: /etc/resolv.conf is often
// a link into a /run that is empty.
func replaceFile(path string, content []byte, owner int) error {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	file, err := os.OpenFile(path, flags, 0o644)
	if errors.Is(err, fs.ErrExist) {
		if err = os.Remove(path); err == nil {
			file, err = os.OpenFile(path, flags, 0o644)
		}
	}
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Chown(owner, owner), file.Close())
}
