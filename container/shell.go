package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/net/network"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/netin"
)

// A shell is the kernel's side of a container. A warm container is a shell
// that no tenant has moved into.
type shell struct {
	depot.Allocation
	// dir is empty until the allocation is recorded.
	dir    string
	link   network.Link
	volume *disk.Volume

	image        image.Image
	releaseImage func()

	// sandbox is nil if init never started, or was dead at recovery.
	sandbox *sandbox.Sandbox
	// jobs is nil if init never started, and on a read-only server.
	jobs     *supervisor.Supervisor
	unwatch  func()
	detached sync.Once
	initDied atomic.Bool
	tenant   atomic.Pointer[instance]
	// vacate waits until the last tenant is out, and returns the ports that it held.
	vacate func() []netin.Mapping
}

func (h *Host) newShell(a depot.Allocation) *shell {
	return &shell{Allocation: a, link: network.Link{ID: a.ID, Subnet: a.Subnet}}
}

func (h *Host) place(s *shell, dir string) {
	s.dir, s.volume = dir, h.disks.Volume(dir, s.Disk, s.IDs.UID)
}

// supervise connects to the shell's init and watches its memory. What happens
// is passed on to the tenant, once there is one.
func (h *Host) supervise(s *shell) (err error) {
	server := h.config.Server
	s.jobs = supervisor.Connect(supervisor.Options{
		Dir: s.dir, UID: s.IDs.UID, Features: server.Features, OutputLimit: server.JobOutputLimit,
		Rlimits: server.Rlimits, SyslogSocket: server.SyslogSocket, Log: h.log.With("id", s.ID),
		RaiseRlimit: func(resource int, hard uint64) error {
			if s.sandbox == nil {
				return sandbox.ErrGone
			}
			return s.sandbox.RaiseRlimit(resource, hard)
		},
		OnExit: func(job uint32, exit supervisor.Exit) {
			if c := s.tenant.Load(); c != nil {
				c.jobExited(job, exit)
			}
		},
		OnInitExit: func() {
			s.initDied.Store(true)
			if c := s.tenant.Load(); c != nil {
				c.initExited()
			}
		},
	})
	s.unwatch, err = h.oom.Watch(s.Cgroup, func() {
		if c := s.tenant.Load(); c != nil {
			c.checkMemory()
		}
	})
	return err
}

// netns opens the container's network namespace, or returns nil if its init is dead.
func (s *shell) netns() (*os.File, error) {
	if s.sandbox == nil || s.initDied.Load() {
		return nil, nil
	}
	return s.sandbox.NetNS()
}

func (s *shell) initPid() int {
	if s.sandbox == nil || s.initDied.Load() {
		return 0
	}
	return s.sandbox.Pid()
}

// detach lets go of a shell without disturbing it.
func (s *shell) detach() {
	s.detached.Do(func() {
		s.tenant.Store(nil)
		if s.jobs != nil {
			s.jobs.Close()
		}
		if s.unwatch != nil {
			s.unwatch()
		}
		if s.sandbox != nil {
			s.sandbox.Close()
		}
	})
}

// halt returns once nothing of the shell runs or can be reached.
func (s *shell) halt(ctx context.Context) error {
	if err := errors.Join(s.link.Down(), s.Cgroup.Kill(ctx, 0)); err != nil {
		return fmt.Errorf("halt the container: %w", err)
	}
	return nil
}

// tearDown removes all of a shell, however far it was built or an earlier
// teardown got. It serves Destroy, a failed Create and recovery alike.
func (h *Host) tearDown(ctx context.Context, s *shell) error {
	var mappings []netin.Mapping
	if s.vacate != nil {
		mappings = s.vacate()
	}
	if s.dir != "" {
		defer h.descriptors.Borrow()()
		if err := s.halt(ctx); err != nil {
			return err
		}
		s.detach()
		// A firewall that fails must not keep the disk from being freed. The link
		// goes last, by when the dying namespace has usually taken it along.
		if err := errors.Join(s.volume.Remove(ctx), s.Cgroup.Remove(ctx),
			h.firewall.Remove(ctx, s.ID, s.link.ContainerIP()), s.link.Remove()); err != nil {
			return err
		}
		if err := h.depot.Remove(s.dir, s.ID); err != nil {
			return err
		}
	}
	for _, m := range mappings {
		h.ports.Release(string(m.Protocol), m.Host)
	}
	if s.releaseImage != nil {
		s.releaseImage()
	}
	h.pools.release(s.Subnet, s.IDs)
	return nil
}

// discard has a shell torn down in the background, and returns a channel that
// closes when the first attempt is over.
func (h *Host) discard(s *shell) <-chan struct{} {
	s.tenant.Store(nil)
	return h.janitor.add(s.ID, func(ctx context.Context) error { return h.tearDown(ctx, s) })
}
