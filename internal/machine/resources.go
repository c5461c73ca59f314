package machine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fdreserve"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/net/names"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/internal/storage/volume"
	"github.com/warden/warden/portpool"
)

// resources are the parts of the host that machines are built from.
type resources struct {
	config *config.Config
	log    *slog.Logger
	// boot is the kernel's boot id.
	boot string

	depot   *depot.Depot
	images  *image.Store
	disks   *disk.Manager
	volumes *volume.Store
	quotas  *quota.Ledger

	pools       *pools
	ports       *portpool.Pool
	descriptors *fdreserve.Reserve
	teardowns   *teardownQueue
	revocations revocations
	sharedPorts sharedPorts
	thawer      cgroup.Thawer
	// noNameServer is set while new machines get no name server.
	noNameServer atomic.Bool

	// These are nil on a read-only server.
	launcher *sandbox.Launcher
	cgroups  *cgroup.Parent
	oom      *cgroup.Watcher
	firewall *firewall.Firewall
	names    *names.Service
}

// openResources opens what is needed to read the machines in a depot.
func openResources(o Options, d *depot.Depot) (*resources, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	cfg := o.Config
	var quotas *quota.Ledger
	if owners := cfg.Owners; owners != nil {
		quotas = quota.NewLedger(owners.QuotaOf)
		quotas.Defaults = owners.Limits
	}
	disks, err := disk.New(disk.Options{Depot: d.Path, Enabled: cfg.Server.DiskQuota, ImageSize: cfg.Server.DiskImageSize, Reserve: d.Reserve, Log: o.Log})
	if err != nil {
		return nil, err
	}
	return &resources{
		config: cfg, log: o.Log, boot: strings.TrimSpace(string(boot)),
		depot: d, images: image.Open(d.Private("images")), disks: disks,
		volumes: volume.NewStore(d.Private("volumes"), disks, quotas, o.Log), quotas: quotas,
		pools: newPools(cfg), ports: portpool.New(cfg.Port.Start, cfg.Port.Size),
		descriptors: o.Descriptors, teardowns: newTeardownQueue(o.Log),
	}, nil
}

// openKernel checks that machines can be built on this host, and changes nothing.
func (r *resources) openKernel(initPath string) (err error) {
	if r.cgroups, err = cgroup.OpenParent(r.config.Server.CgroupParent, r.depot.Path); err != nil {
		return err
	}
	if r.launcher, err = sandbox.NewLauncher(sandbox.Options{InitPath: initPath, Dir: r.depot.Private("rootfs"), Log: r.log}); err != nil {
		return err
	}
	net := r.config.Network
	r.firewall, err = firewall.New(firewall.Options{
		PoolStart: net.Start, PoolSize: net.Size, Allow: net.Allow, AllowHostAccess: net.AllowHostAccess,
		FailClosed: r.failsClosed(), Log: r.log,
	})
	if err != nil {
		r.launcher.Close()
		return err
	}
	r.names = r.newNames()
	return nil
}

// prepare makes the changes to the host that all machines need.
func (r *resources) prepare() (err error) {
	for _, step := range []func() error{r.depot.Prepare, r.images.Sweep, r.disks.Start, r.volumes.Recover, r.cgroups.Prepare} {
		if err := step(); err != nil {
			return err
		}
	}
	r.images.ChargeOwners(r.quotas)
	if r.oom, err = cgroup.NewWatcher(); err != nil {
		return fmt.Errorf("watch for out-of-memory kills: %w", err)
	}
	return nil
}

// close undoes openKernel and prepare, but leaves what remaining machines need.
func (r *resources) close(ctx context.Context) error {
	finished := r.teardowns.close(ctx)
	r.names.Close()
	r.disks.Close()
	r.thawer.Close()
	if r.oom != nil {
		r.oom.Close()
	}
	r.launcher.Close()
	// After a start that failed, there may be machines that were never recovered.
	empty := finished && r.depot.IsEmpty()
	if empty {
		r.cgroups.Close()
	}
	return errors.Join(r.firewall.Close(!empty), r.depot.Close())
}

func (r *resources) failsClosed() bool { return r.config.Server.Features.Has(feature.FailClosed) }

func (r *resources) useFeature(id compat.ID) error {
	return r.depot.Use(feature.Stored(feature.Of(id)))
}

func (r *resources) buildWarm(t template) (*Machine, error) { return r.build(t, netip.Addr{}) }
func (r *resources) discard(m *Machine)                     { m.Discard() }
func (r *resources) awaitTeardowns()                        { r.teardowns.settle() }
