package testhost

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// scratchParent is on disk, which /tmp often is not.
	scratchParent = "/var/tmp"
	scratchPrefix = "warden-test."

	supervisorLeaf = "warden-test-supervisor"
)

// supervise runs PID 1 of the confinement, cleans up and returns its status.
func supervise(inScope bool, prepare func(scratch string) error) (status int, err error) {
	parent, err := delegatedCgroup(inScope)
	if err != nil {
		return 0, err
	}
	unix.Umask(0o022) // Containers read what tests write.
	sweep(parent)

	signals := catchSignals()
	scratch, err := os.MkdirTemp(scratchParent, scratchPrefix)
	if err != nil {
		return 0, err
	}
	lock, err := lockDir(scratch)
	if err != nil {
		return 0, errors.Join(err, os.Remove(scratch))
	}
	defer func() { err = errors.Join(err, discard(parent, scratch), lock.Close()) }()
	if err := os.Chmod(scratch, os.ModeSticky|0o777); err != nil {
		return 0, err
	}
	if err := parent.Child(filepath.Base(scratch)).Make(); err != nil {
		return 0, err
	}
	if prepare != nil {
		if err := prepare(scratch); err != nil {
			return 0, err
		}
	}

	cmd, err := again(stageInit)
	if err != nil {
		return 0, err
	}
	cmd.Env = append(cmd.Env, "TMPDIR="+scratch, "GOTMPDIR=")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWNS,
		Pdeathsig:  unix.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig fires when the forking thread ends.
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("make namespaces: %w", err)
	}
	go forward(signals, cmd.Process)
	return reap(cmd.Process.Pid)
}

// delegatedCgroup returns the cgroup beneath which this run makes its own.
//
// On v2 a cgroup that holds processes cannot hand controllers down, unless it
// is the root. From a login shell the supervisor therefore replaces itself with
// a copy in a systemd scope, which it then has to itself and can step out of.
func delegatedCgroup(inScope bool) (Cgroup, error) {
	own, err := OwnCgroup()
	if err != nil || !Unified() {
		return own, err
	}
	if inScope {
		leaf := own.Child(supervisorLeaf)
		if err := errors.Join(leaf.Make(), leaf.Join()); err != nil {
			return nil, err
		}
	}
	err = own.Delegate()
	if err == nil || inScope {
		return own, err
	}
	systemdRun, lookErr := exec.LookPath("systemd-run")
	if lookErr != nil {
		return nil, fmt.Errorf("%w: run from the root cgroup, or on a host with systemd", err)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := os.Setenv(stageVariable, stageScope); err != nil {
		return nil, err
	}
	args := []string{systemdRun, "--quiet", "--scope", "--collect", "--property=Delegate=yes", "--", self}
	return nil, unix.Exec(systemdRun, append(args, os.Args[1:]...), os.Environ())
}

// sweep removes what runs whose supervisor was killed have left. A live
// supervisor holds the lock on its directory, or is about to take it.
func sweep(parent Cgroup) {
	dirs, _ := filepath.Glob(filepath.Join(scratchParent, scratchPrefix+"*"))
	for _, dir := range dirs {
		info, err := os.Lstat(dir)
		if err != nil || !info.IsDir() || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Uid != 0 {
			continue
		}
		if lock, err := lockDir(dir); err == nil {
			_ = discard(parent, dir) // The next run tries again.
			_ = lock.Close()
		}
	}
}

func lockDir(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), f.Close())
	}
	return f, nil
}

// discard removes a run's cgroup, loop devices and, last, scratch directory.
func discard(parent Cgroup, scratch string) error {
	if err := errors.Join(parent.Child(filepath.Base(scratch)).Remove(), DetachLoops(scratch)); err != nil {
		return err
	}
	return os.RemoveAll(scratch)
}

// again returns the command that runs this program as the given stage.
func again(stage string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), stageVariable+"="+stage)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd, nil
}

func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	return signals
}

func forward(signals <-chan os.Signal, to *os.Process) {
	for sig := range signals {
		_ = to.Signal(sig) // It may have just ended.
	}
}

// reap collects children until pid ends, and returns its status as a shell would.
func reap(pid int) (int, error) {
	for {
		var status unix.WaitStatus
		ended, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, fmt.Errorf("wait for process %d: %w", pid, err)
		case ended == pid && status.Signaled():
			return 128 + int(status.Signal()), nil
		case ended == pid:
			return status.ExitStatus(), nil
		}
	}
}
