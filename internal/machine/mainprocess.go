package machine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/supervisor"
)

// initPatience is how long an init that does not answer may hold up a Stop.
const initPatience = 2 * time.Second

// MakeWorkingDir makes a directory for the main process. The machine must have
// run no job since it booted.
func (m *Machine) MakeWorkingDir(path string) error {
	if err := m.run.Load().sandbox.MakeDir(path); err != nil {
		return fmt.Errorf("make the working directory %.256q: %w", path, err)
	}
	return nil
}

// SyncFiles makes all that has been written to the container's root durable.
func (m *Machine) SyncFiles() error {
	root, done, err := m.OpenRoot()
	if err != nil {
		return err
	}
	defer done()
	fd, err := unix.Openat(int(root.Fd()), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0) // syncfs takes no O_PATH.
	if err == nil {
		err = errors.Join(unix.Syncfs(fd), unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("sync the container's files: %w", err)
	}
	return nil
}

// stopMain has init give up restarting the main process, if there is one, and
// send it its stop signal. It waits up to grace for the process to end, before
// any other is signalled: a database ends its workers in an order of its own.
func (m *Machine) stopMain(grace time.Duration) (outlasted bool, err error) {
	main := m.Jobs().Main()
	if main == nil || main.Status().State == supervisor.StateExited {
		return false, nil
	}
	if err := m.Thaw(); err != nil {
		return false, err
	}
	waiting, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	asking, cancel := context.WithTimeout(context.Background(), initPatience)
	defer cancel()
	m.warn("stop the main process", main.Stop(asking, grace == 0))
	if _, err = main.Wait(waiting); errors.Is(err, context.DeadlineExceeded) {
		return grace > 0, nil
	}
	return false, err
}
