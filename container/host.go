package container

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/events"
	"github.com/warden/warden/internal/fdreserve"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/net/network"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/portpool"
	"github.com/warden/warden/proto"
)

// Options are what a [Host] shares with its server.
type Options struct {
	Config *config.Config
	Log    *slog.Logger
	Events *events.Broker
	Spare  *fdreserve.Reserve
	// InitPath is empty for the warden-init beside the running program.
	InitPath string
}

// A Host is everything that the containers of one server share.
type Host struct {
	config      *config.Config
	log         *slog.Logger
	events      *events.Broker
	descriptors *fdreserve.Reserve
	table       *dispatch.Table[hooks]
	boot        string

	depot *depot.Depot
	// readOnly is the refusal of every change, or nil if the depot can be written.
	readOnly error
	jobIDs   *depot.JobIDs
	images   *image.Store

	pools *pools
	ports *portpool.Pool

	launcher *sandbox.Launcher
	cgroups  *cgroup.Parent
	oom      *cgroup.Watcher
	disks    *disk.Manager
	firewall *firewall.Firewall

	warm    *warmPool
	janitor *janitor
	inodes  *inodePatrol
}

// Open locks the depot and checks that this server can serve it and this
// machine. It changes nothing that exists. Call [Host.Recover] next.
func Open(options Options) (_ *Host, err error) {
	cfg := options.Config
	h := &Host{
		config: cfg, log: options.Log, events: options.Events, descriptors: options.Spare,
		pools: newPools(cfg), ports: portpool.New(cfg.Port.Start, cfg.Port.Size), inodes: &inodePatrol{},
	}
	h.warm, h.janitor = newWarmPool(h), newJanitor(h.log)
	if h.table, err = dispatch.New[hooks](); err != nil {
		return nil, err
	}
	if err := h.listen(); err != nil {
		return nil, err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	h.boot = strings.TrimSpace(string(boot))

	if h.depot, err = depot.Open(cfg.Server.Depot); err != nil {
		return nil, err
	}
	if err := h.openKernel(options.InitPath); err != nil {
		_ = h.depot.Close()
		return nil, err
	}
	h.images = image.Open(h.depot.Private("images"))
	return h, nil
}

func (h *Host) openKernel(initPath string) (err error) {
	if err := h.checkFeatures(); err != nil {
		return err
	}
	server, net := h.config.Server, h.config.Network
	h.disks, err = disk.New(disk.Options{Depot: h.depot.Path, Enabled: server.DiskQuota, ImageSize: server.DiskImageSize, Log: h.log})
	if err != nil || h.readOnly != nil {
		return err
	}
	if h.jobIDs, err = h.depot.JobIDs(); err != nil {
		return err
	}
	if h.cgroups, err = cgroup.OpenParent(server.CgroupParent, h.depot.Path); err != nil {
		return err
	}
	if h.launcher, err = sandbox.NewLauncher(sandbox.Options{InitPath: initPath, Dir: h.depot.Private("rootfs"), Log: h.log}); err != nil {
		return err
	}
	h.firewall, err = firewall.New(firewall.Options{
		PoolStart: net.Start, PoolSize: net.Size, Allow: net.Allow, AllowHostAccess: net.AllowHostAccess, Log: h.log,
	})
	if err != nil {
		h.launcher.Close()
	}
	return err
}

// prepare makes the changes to the machine that all containers need.
func (h *Host) prepare() (err error) {
	for _, step := range []func() error{h.depot.Prepare, h.images.Sweep, h.cgroups.Prepare, network.Prepare} {
		if err := step(); err != nil {
			return err
		}
	}
	if h.oom, err = cgroup.NewWatcher(); err != nil {
		return fmt.Errorf("watch for out-of-memory kills: %w", err)
	}
	return nil
}

// New returns a container that is born and waits for its Create request.
func (h *Host) New() Container {
	c := &instance{host: h}
	c.lifetime, c.die = context.WithCancel(context.Background())
	c.current.Store(&depot.Snapshot{})
	return Container{c}
}

// Serves reports whether containers have hooks for a type of request.
func (h *Host) Serves(request proto.Message_Type) bool { return h.table.Handles(request) }

// DepotFeatures returns the features that the depot has used.
func (h *Host) DepotFeatures() compat.Set {
	set, _ := h.depot.Features()
	return set
}

// Close lets go of the given containers, which run on, and removes all that
// only a running server needs. No request may be under way.
func (h *Host) Close(ctx context.Context, containers []Container) error {
	if h.readOnly != nil {
		return h.depot.Close()
	}
	h.warm.close()
	for _, c := range containers {
		h.inodes.forget(c.instance)
		c.detach()
		c.warn("save the snapshot", c.saveNotes())
	}
	finished := h.janitor.close(ctx)
	if h.oom != nil {
		h.oom.Close()
	}
	h.launcher.Close()
	// After a start that failed, there may be containers that we never took up.
	empty := finished && h.depot.IsEmpty()
	if empty {
		h.cgroups.Close()
	}
	return errors.Join(h.firewall.Close(!empty), h.depot.Close())
}
