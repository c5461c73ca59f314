package container

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/events"
	"github.com/warden/warden/internal/fdreserve"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/machine"
	"github.com/warden/warden/internal/storage/appfiles"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// Options are what a [Host] shares with its server.
type Options struct {
	Config *config.Config
	Log    *slog.Logger
	Events *events.Broker
	// Spare holds descriptors back for destroying containers.
	Spare *fdreserve.Reserve
	// InitPath is empty for the warden-init beside the running program.
	InitPath string
}

// A Host makes and recovers the containers of one server.
type Host struct {
	config   *config.Config
	log      *slog.Logger
	events   *events.Broker
	table    *dispatch.Table[hooks]
	quotas   *quota.Ledger
	appFiles *appfiles.Store

	machines *machine.Host
	// provider is the part of machines that hooks may use.
	provider provider
	// living has a key of type *instance for each container that is not destroyed.
	living *sync.Map
}

// Open locks the depot and checks that this server can serve it and this
// machine. It changes nothing that exists. Call [Host.Recover] next.
func Open(o Options) (*Host, error) {
	h, err := newHost(o)
	if err != nil {
		return nil, err
	}
	if h.machines, err = machine.Open(machine.Options{Config: o.Config, Log: o.Log, Descriptors: o.Spare, InitPath: o.InitPath}); err != nil {
		return nil, err
	}
	h.provider, h.quotas = hostProvider{h.machines}, h.machines.Quotas()
	h.appFiles = h.machines.AppFiles(h.quotas)
	return h, nil
}

func newHost(o Options) (*Host, error) {
	table, err := dispatch.New[hooks]()
	if err != nil {
		return nil, err
	}
	return &Host{config: o.Config, log: o.Log, events: o.Events, table: table, living: new(sync.Map)}, errors.Join(publishStateChanges(table), announceWrites(table))
}

// New returns a container that is born and waits for its Create request.
func (h *Host) New() Container {
	c := &instance{host: h}
	c.lifetime, c.endLifetime = context.WithCancel(context.Background())
	c.record.current.Store(&depot.Snapshot{State: depot.State(born)})
	return Container{&c.exported, c}
}

// Recover takes up the containers in the depot, brings the kernel in line with
// their records, and clears away the dead. A read-only host only reads them.
func (h *Host) Recover(ctx context.Context) ([]Container, error) {
	recovered, err := h.machines.Recover(ctx)
	if err != nil {
		return nil, err
	}
	if h.ReadOnly() == nil {
		if err := h.appFiles.Recover(); err != nil {
			h.log.Error("failed to recover the files of apps", "error", err)
		}
	}
	containers := make([]Container, len(recovered))
	var group errgroup.Group
	group.SetLimit(4 * runtime.GOMAXPROCS(0))
	for i, r := range recovered {
		containers[i] = h.New()
		c := containers[i].c
		c.attach(r.Machine, r.Snapshot)
		c.charge = h.quotas.Open(owner.Of(c.handle()))
		c.charge.Set(promised(r.Snapshot.Settings))
		if h.ReadOnly() == nil {
			h.living.Store(c, nil)
			group.Go(func() error { c.resume(r); return nil })
		}
	}
	err = group.Wait()
	if h.ReadOnly() == nil {
		awaitMainProcesses(ctx, containers)
	}
	return containers, err
}

// awaitMainProcesses gives the inits a moment to report what became of their main
// processes, so that the server's first answers are not those of the last.
func awaitMainProcesses(ctx context.Context, containers []Container) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, c := range containers {
		if s := c.c.snapshot(); s.Main != nil && s.State == depot.Active {
			_ = c.c.machine.Jobs().Ready(ctx) // A late report is acted on when it comes.
		}
	}
}

// resume catches up with what happened to a container while no server ran.
func (c *instance) resume(r *machine.Recovered) {
	if r.Corrected {
		c.warn("save the snapshot", c.machine.Save(r.Snapshot))
	}
	if main := r.Snapshot.Main; main != nil {
		if c.main.id.Store(main.Job); r.Snapshot.NeedsBoot {
			c.note(afterReboot)
		}
	}
	if r.Snapshot.NeedsBoot && c.state() != stopped {
		c.revive()
		return
	}
	// A Stop that init's first reports set off waits until the supervisor is in place.
	c.starting.Lock()
	defer c.starting.Unlock()
	c.observe()
	c.checkMemory()
	c.reviewServingOnceReported()
	// Between two runs a main process has no process, and init would start the next.
	main := c.machine.Jobs().Main()
	if state(r.Snapshot.State) == stopped && (r.HasProcesses || main != nil && main.Status().State != supervisor.StateExited) {
		go c.finishStop()
	}
}

// AppFiles returns the store of the files that clients keep for apps.
func (h *Host) AppFiles() *appfiles.Store { return h.appFiles }

// Serves reports whether containers have hooks for a type of request.
func (h *Host) Serves(request proto.Message_Type) bool { return h.table.Handles(request) }

// ReadOnly returns the error that refuses every change, or nil if the depot can
// be written.
func (h *Host) ReadOnly() error { return h.machines.ReadOnly() }

// DepotFeatures returns the features that the depot has used.
func (h *Host) DepotFeatures() compat.Set { return h.machines.DepotFeatures() }

// Close lets go of the given containers, which run on, and removes all that
// only a running server needs. No request may be under way.
func (h *Host) Close(ctx context.Context, containers []Container) error {
	for _, c := range containers {
		c.c.machine.Detach()
		c.c.warn("save the snapshot", c.c.record.flush())
	}
	return h.machines.Close(ctx)
}
