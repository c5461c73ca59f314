package inittool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

const (
	firstUserID = 1000
	imageSudo   = "/usr/bin/sudo"
	ownSudo     = "/usr/local/bin/sudo"
)

// addUser adds only what is missing, so it also suits an image that has the
// user, and a commit of a container where it has run.
func (s *session) addUser(args []string) error {
	name := args[0]
	entry := s.users.find(nameColumn, name)
	if entry == nil {
		var err error
		if entry, err = s.addAccount(name); err != nil {
			return err
		}
	}
	uid, gid, err := idsOf(entry)
	if err != nil {
		return err
	}
	if home := entry[homeColumn]; missing(home) {
		if err := errors.Join(os.MkdirAll(home, 0o755), os.Chown(home, uid, gid)); err != nil {
			return err
		}
	}
	return grantSudo(name, gid)
}

func (s *session) addAccount(name string) ([]string, error) {
	id := strconv.Itoa(firstUserID)
	for n := firstUserID + 1; s.users.find(idColumn, id) != nil || s.groups.find(idColumn, id) != nil; n++ {
		id = strconv.Itoa(n)
	}
	// The password is "*" and not "x", so that no shadow entry is needed.
	entry := []string{name, "*", id, id, "", "/home/" + name, "/bin/bash"}
	if missing(entry[shellColumn]) {
		entry[shellColumn] = "/bin/sh"
	}
	if group := s.groups.find(nameColumn, name); group != nil {
		entry[groupColumn] = group[idColumn]
	} else if err := s.groups.add(name, "*", id, ""); err != nil {
		return nil, err
	}
	return entry, s.users.add(entry...)
}

// grantSudo sets up the image's sudo, or else installs this program as one. The
// rule is written either way, for a sudo that is installed later.
func grantSudo(name string, gid int) error {
	if err := writeIfMissing("/etc/sudoers.d/"+name, name+" ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440); err != nil {
		return err
	}
	if missing(imageSudo) {
		return installSudo(gid)
	}
	// The built-in rootfs has the host's program, and none of its settings.
	err := writeIfMissing("/etc/sudoers", "root ALL=(ALL:ALL) ALL\n#includedir /etc/sudoers.d\n", 0o440)
	if err == nil && missing("/etc/pam.d") {
		// The rules above ask for no password, so PAM has nothing to decide.
		const permit = "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n"
		err = errors.Join(writeIfMissing("/etc/pam.d/sudo", permit, 0o644), writeIfMissing("/etc/pam.d/sudo-i", permit, 0o644))
	}
	return err
}

// installSudo lets only the user's group run the copy, which asks no questions.
func installSudo(gid int) error {
	if !missing(ownSudo) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(ownSudo), 0o755); err != nil {
		return err
	}
	if err := copyFile(Program, ownSudo); err != nil {
		return err
	}
	if err := os.Chown(ownSudo, 0, gid); err != nil {
		return err
	}
	return os.Chmod(ownSudo, 0o750|fs.ModeSetuid)
}

func writeIfMissing(path, content string, mode fs.FileMode) error {
	if !missing(path) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), mode)
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
