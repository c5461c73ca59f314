package container

import (
	"context"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/machine"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/internal/storage/rootfs"
	"github.com/warden/warden/netin"
)

// kernelSide is what the hooks need of a [machine.Machine], which documents the methods.
type kernelSide interface {
	snapshotStore
	machineInfo
	machineSettings
	machineProcesses
	machineBoot
	machineSharedPort
	machineChanges

	MakeWorkingDir(path string) error
	SyncFiles() error
	Mount(ctx context.Context, handle string, spec machine.Spec, binds []sandbox.Mount) (machine.Mounted, error)
	ConfirmVolumes() error
	OpenRoot() (root *os.File, done func(), err error)
	ExpectWrites()
	CommitWrites()
	Dial(ctx context.Context, port uint16) (*net.TCPConn, error)
	Observe(machine.Handlers) (alive bool)
	Detach()
	Discard() <-chan struct{}
}

type machineInfo interface {
	Allocation() depot.Allocation
	Dir() string
	Image() image.Image
	Addresses() (host, container netip.Addr)
	Stats() (machine.Stats, error)
	Pids() (uint64, error)
	OOMKills() (uint64, error)
}

type machineSettings interface {
	Check(old, next depot.Settings) error
	Apply(old, next depot.Settings) error
	MemoryLimit() (uint64, error)
	PidsLimit() (uint64, error)
	TakePort(netin.Mapping) (netin.Mapping, error)
	ReleasePort(netin.Mapping)
}

type machineSharedPort interface {
	JoinPort(depot.SharedPort) error
	LeavePort()
	Serve(serving bool) error
	Serving() bool
	Connections() (int, error)
}

type machineProcesses interface {
	Jobs() *supervisor.Supervisor
	Freeze() error
	Thaw() error
	EndProcesses(grace time.Duration) (killed bool, err error)
	Halt() error
}

type machineBoot interface {
	InitAlive() bool
	DiskFailed() bool
	Reset() error
	Boot(*depot.Snapshot) error
	TakeBaseline() (depot.Baseline, error)
	ResumeNames(depot.Settings) error
}

type machineChanges interface {
	ReadChanges(frozen bool, read func(rootfs.Changes) error) error
	Commit(context.Context, image.Commit, machine.ChangeReader) (image.Image, error)
	CopyChanges(context.Context, machine.ChangeReader) error
}

// A provider is what the hooks need of a [machine.Host].
type provider interface {
	acquire(context.Context, machine.Spec) (kernelSide, error)
	NextJobID() (uint32, error)
	UseFeature(compat.ID) error
	ExplainNoSpace(error) error
	BeginDestroy() (done func())
}

type hostProvider struct{ *machine.Host }

func (p hostProvider) acquire(ctx context.Context, spec machine.Spec) (kernelSide, error) {
	m, err := p.Acquire(ctx, spec)
	if err != nil {
		return nil, err
	}
	return m, nil
}
