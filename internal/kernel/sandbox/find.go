package sandbox

import (
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Find returns the sandbox whose processes are procs, as its cgroup lists them,
// or ErrGone if its init is not among them. holds must report whether a process
// is in that cgroup now; it is asked once the process is pinned, so that an id
// that was reused since the listing is passed over.
func Find(procs []int, holds func(pid int) bool) (*Sandbox, error) {
	for _, pid := range slices.Sorted(slices.Values(procs)) {
		s, err := pin(pid)
		if err == nil {
			if err = s.confirm(holds); err == nil {
				return s, nil
			}
			s.Close()
		}
		// The kernel does not pin an id that has become a thread's.
		if !errors.Is(err, ErrGone) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			return nil, err
		}
	}
	return nil, ErrGone
}

// confirm returns ErrGone unless s is a container's init for which holds is true.
func (s *Sandbox) confirm(holds func(pid int) bool) error {
	file, err := s.open("status")
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	status, err := io.ReadAll(file)
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	if !isInit(string(status)) || !holds(s.pid) {
		return ErrGone
	}
	return s.checkAlive()
}

// isInit reports whether a /proc/PID/status is that of process 1 in a PID
// namespace directly beneath ours.
func isInit(status string) bool {
	for line := range strings.Lines(status) {
		if rest, found := strings.CutPrefix(line, "NSpid:"); found {
			ids := strings.Fields(rest)
			return len(ids) == 2 && ids[1] == "1"
		}
	}
	return false
}
