package depot

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// Lock takes an exclusive lock that lasts while file is open. It fails with
// EWOULDBLOCK if another process keeps the lock.
func Lock(file *os.File) (err error) {
	// A killed server's lock lives on in any child that is between fork and exec.
	for range 50 {
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return err
}

// lock keeps other servers out of the depot until Close.
//
// Servers of every release lock the depot's directory. So can any user who has
// it open, which is why Prepare makes it unreadable. A user who came before
// that is passed over, and servers then exclude each other by a file that only
// root can open.
func (d *Depot) lock() (err error) {
	if d.dir, err = os.Open(d.Path); err != nil {
		return fmt.Errorf("open the depot: %w", err)
	}
	if err = Lock(d.dir); err == nil {
		if err = d.lockFile(0); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	} else if errors.Is(err, unix.EWOULDBLOCK) && lockedByOtherUsers(d.dir) {
		err = d.passOver()
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fault.WrongState.Of(fault.Depot).New(fmt.Sprintf("depot %s is held by another server", d.Path),
			"stop that server, or give this one its own server.container_depot_path")
	}
	return err
}

func (d *Depot) lockFile(flags int) (err error) {
	if d.fallbackLock, err = os.OpenFile(d.Private("lock"), os.O_RDONLY|flags, 0o600); err != nil {
		return err
	}
	return Lock(d.fallbackLock)
}

// passOver takes the depot although another user has locked its directory.
func (d *Depot) passOver() error {
	if err := os.MkdirAll(d.Private(""), 0o755); err != nil {
		return err
	}
	if err := d.lockFile(os.O_CREATE); err != nil {
		return err
	}
	// The user may have made way for a server, which looked for the file before
	// it was there.
	if !lockedByOtherUsers(d.dir) {
		return Lock(d.dir)
	}
	// Earlier releases know only the directory's lock, so wait in line for it.
	dir, err := d.dir.SyscallConn()
	if err != nil {
		return err
	}
	go func() { _ = dir.Control(func(fd uintptr) { _ = unix.Flock(int(fd), unix.LOCK_EX) }) }()
	return nil
}

// lockedByOtherUsers reports whether the lock on dir is certainly no server's:
// some process is seen to hold it, and none of those runs as our user. A holder
// in a PID namespace that we cannot see is therefore taken for a server.
func lockedByOtherUsers(dir *os.File) (found bool) {
	locked, err := dir.Stat()
	if err != nil {
		return false
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fdinfo/*") // The pattern is valid.
	for _, path := range descriptors {
		if info, _ := os.ReadFile(path); !bytes.Contains(info, []byte(": FLOCK ")) {
			continue
		}
		process := filepath.Dir(filepath.Dir(path))
		if file, err := os.Stat(filepath.Join(process, "fd", filepath.Base(path))); err != nil || !os.SameFile(file, locked) {
			continue
		}
		if uid, err := realUID(process); err != nil || uid == os.Getuid() {
			return false
		}
		found = true
	}
	return found
}

// realUID names the user behind a process, even one that runs a setuid program.
func realUID(process string) (uid int, err error) {
	status, err := os.ReadFile(filepath.Join(process, "status"))
	if err != nil {
		return 0, err
	}
	_, ids, _ := bytes.Cut(status, []byte("\nUid:"))
	_, err = fmt.Sscan(string(ids), &uid)
	return uid, err
}

// forbidListing lets other users pass through the depot's directory, as they
// must to reach a container's files, but no longer open it.
func (d *Depot) forbidListing() error {
	info, err := d.dir.Stat()
	if err != nil || info.Mode()&0o044 == 0 {
		return err
	}
	return d.dir.Chmod(info.Mode() &^ 0o044)
}
