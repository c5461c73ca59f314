// Package machine builds, warms, recovers and tears down the kernel's side of a
// container: its namespaces, cgroup, disk, link, firewall rules and init.
//
// It knows nothing of handles or requests. Package container keeps a
// container's state, and tells a [Machine] what to apply.
package machine

import (
	"context"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/net/network"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/netin"
)

// kernelTimeout bounds one change to the kernel. A change is never cut short
// because its client left.
const kernelTimeout = 30 * time.Second

// ErrDiscarded is the error of a change to a machine that is being torn down.
var ErrDiscarded = fault.NotFound.Of(fault.Container).Errorf("the container is being torn down")

// A Machine is the kernel's side of one container. It is safe for concurrent use.
type Machine struct {
	host *resources
	// allocation is as it was first read or made. Its boot and cgroup may be out of date.
	allocation depot.Allocation
	link       network.Link
	// dir and disk are unset until the allocation is recorded.
	dir  string
	disk *disk.Disk

	run atomic.Pointer[run]
	// needsBoot is set from a reset until a boot has worked. Meanwhile the machine
	// holds its ports but maps none, since the host may be using them.
	needsBoot atomic.Bool
	// naming guards unnamed, which is set while the machine is stopped or halted.
	// The resolver then neither serves it nor tells others of it.
	naming  sync.Mutex
	unnamed bool
	// member is nil unless the machine shares a port.
	member atomic.Pointer[firewall.Member]
	// destroyed is set by Halt. The teardown then takes along the rules that name the container.
	destroyed atomic.Bool
	// handlers is nil while no container observes the machine.
	handlers atomic.Pointer[Handlers]

	// users counts the changes and copies under way, which a teardown waits for.
	users sync.WaitGroup

	mu           sync.Mutex // guards the fields below
	discarded    bool
	image        image.Image
	releaseImage func()
	volumes      []depot.VolumeMount // the named ones
	ports        []netin.Mapping
}

func (r *resources) newMachine(a depot.Allocation) *Machine {
	m := &Machine{host: r, allocation: a, link: network.Link{ID: a.ID, Subnet: a.Subnet, Marked: r.failsClosed()}}
	m.run.Store(newRun(a.Boot, a.Cgroup))
	return m
}

func (m *Machine) setDir(dir string) {
	open := m.host.disks.Disk
	if m.allocation.Keep {
		open = m.host.disks.DurableDisk
	}
	m.dir, m.disk = dir, open(dir, m.allocation.Disk, m.allocation.IDs.UID)
}

// Allocation returns what the machine holds.
func (m *Machine) Allocation() depot.Allocation { return m.allocationOf(m.run.Load()) }

func (m *Machine) allocationOf(r *run) depot.Allocation {
	a := m.allocation
	a.Boot, a.Cgroup = r.boot, r.cgroup
	return a
}

// Dir returns the machine's directory in the depot.
func (m *Machine) Dir() string { return m.dir }

// Image returns the image that the root filesystem comes from, or the zero value.
func (m *Machine) Image() image.Image {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.image
}

// Addresses returns the addresses at the two ends of the machine's link.
func (m *Machine) Addresses() (host, container netip.Addr) {
	return m.link.HostIP(), m.link.ContainerIP()
}

// Jobs returns the supervisor of the machine's jobs, which a boot replaces. It
// is nil on a read-only server.
func (m *Machine) Jobs() *supervisor.Supervisor { return m.run.Load().jobs }

// Save replaces the container's snapshot in the depot.
func (m *Machine) Save(s *depot.Snapshot) error { return m.host.depot.Save(m.dir, s) }

// DeleteSnapshot commits the container to being destroyed, by the next server if need be.
func (m *Machine) DeleteSnapshot() error {
	if err := depot.Disown(m.dir); err != nil || !m.allocation.Keep {
		return err
	}
	return atomicfile.SyncPath(m.dir)
}

// OpenRoot opens the root directory as the container sees it. The teardown
// waits until done is called, because an open root keeps the disk busy.
func (m *Machine) OpenRoot() (root *os.File, done func(), err error) {
	if err := m.use(); err != nil {
		return nil, nil, err
	}
	if s := m.sandbox(); s != nil {
		root, err = s.Root()
	} else {
		root, err = m.host.launcher.OpenRoot(m.spec(m.run.Load()))
	}
	if err != nil {
		m.users.Done()
		return nil, nil, err
	}
	return root, func() { _ = root.Close(); m.users.Done() }, nil
}

// use holds the teardown back until the caller calls m.users.Done.
func (m *Machine) use() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.discarded {
		return ErrDiscarded
	}
	m.users.Add(1)
	return nil
}

func (m *Machine) warn(doing string, err error) {
	if err != nil {
		m.host.log.Warn("failed to "+doing, "id", m.allocation.ID, "error", err)
	}
}

func kernelContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), kernelTimeout)
}
