package machine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fdreserve"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
)

// Options configure a [Host].
type Options struct {
	Config      *config.Config
	Log         *slog.Logger
	Descriptors *fdreserve.Reserve
	// InitPath is empty for the warden-init beside the running program.
	InitPath string
}

// A Host hands out the machines of one depot.
type Host struct {
	resources *resources
	warm      *warmPool
	jobIDs    *depot.JobIDs
	// readOnly is the refusal of every change, or nil if the depot can be written.
	readOnly error
}

// Open locks the depot and checks that this server can serve it on this host.
// It changes nothing that exists. Call [Host.Recover] next.
func Open(o Options) (_ *Host, err error) {
	server := o.Config.Server
	d, err := depot.Open(server.Depot)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = d.Close()
		}
	}()
	h := &Host{}
	used, _ := d.Features()
	if h.readOnly, err = checkFeatures(server.Features, used, d.Path, o.Log); err != nil {
		return nil, err
	}
	if h.resources, err = openResources(o, d); err != nil {
		return nil, err
	}
	h.warm = &warmPool{builder: h.resources, log: o.Log, size: server.WarmContainers, maxExtra: server.ExtraWarmContainers, defaultRootfs: server.Rootfs}
	if h.readOnly != nil {
		return h, nil
	}
	if h.jobIDs, err = d.JobIDs(); err != nil {
		return nil, err
	}
	if err := h.resources.openKernel(o.InitPath); err != nil {
		return nil, err
	}
	return h, nil
}

// A Spec says what machine a container needs.
type Spec struct {
	// Rootfs is a directory or an image, or empty for the built-in one.
	Rootfs string
	// Like, if it is set, gives the rootfs of another machine, whatever Rootfs names by now.
	Like *depot.Allocation
	// Address, if it is valid, lies in the subnet that the machine must have.
	Address netip.Addr
	// Keep asks for a machine that outlasts the host's boot.
	Keep  bool
	SetID sandbox.SetID

	// Volumes are those that the client named.
	Volumes []depot.VolumeMount
	// User is the USER[:GROUP] who owns a volume that starts blank, and mounts with
	// [sandbox.SourceOwner]. Empty is vcap.
	User string
	// ImageDefaults adds the image's volumes, and makes an empty User the image's, or root.
	ImageDefaults bool
}

// Acquire returns a warm machine if one fits, and else builds one. ctx bounds
// only the pull of an image that the store lacks.
func (h *Host) Acquire(ctx context.Context, spec Spec) (*Machine, error) {
	m, err := h.acquire(ctx, spec)
	// Each is held until another is found, which therefore has another uid.
	for tries := 0; err == nil && tries < maxUIDClashes && m.hidesVolumeOwner(spec); tries++ {
		clashing := m
		if spec.Address.IsValid() {
			<-clashing.Discard() // It holds the subnet. Its uid goes to the back of the pool.
		} else {
			defer clashing.Discard()
		}
		m, err = h.acquire(ctx, spec)
	}
	return m, err
}

func (h *Host) acquire(ctx context.Context, spec Spec) (m *Machine, err error) {
	if err := h.resources.admit(); err != nil {
		return nil, err
	}
	t, release, err := h.resources.resolve(ctx, spec.Rootfs, spec.Like)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	defer release()
	if t.keep, t.setID = spec.Keep, spec.SetID; !spec.Address.IsValid() {
		m = h.takeWarm(t)
	}
	if m == nil {
		cgroup.ExpectMove() // Its wait passes while the disk and the root are made.
		m, err = h.resources.build(t, spec.Address)
	}
	if isPoolEmpty(err) {
		inTheWay := func(s *stock) bool {
			return !spec.Address.IsValid() || errors.Is(err, errNoUID) ||
				slices.ContainsFunc(s.machines, func(warm *Machine) bool { return warm.allocation.Subnet.Contains(spec.Address) })
		}
		h.warm.evictDuring(inTheWay, func() { m, err = h.resources.build(t, spec.Address) })
	}
	if err == nil && !t.isReplaced() {
		h.warm.keepWarm(t)
	}
	return m, err
}

// takeWarm passes over machines whose disks failed while they waited.
func (h *Host) takeWarm(t template) *Machine {
	for {
		m := h.warm.take(t)
		if m == nil || m.disk.Health() == nil {
			return m
		}
		m.Discard()
	}
}

// warmUp fills the warm pool for the configured rootfs.
func (h *Host) warmUp() {
	r := h.resources
	if h.warm.size == 0 {
		return
	}
	t, release, err := r.resolve(r.teardowns.ctx, r.config.Server.Rootfs, nil)
	if err != nil {
		r.log.Warn("the configured rootfs cannot be used", "error", fault.Line(err))
		return
	}
	defer release()
	h.warm.keepWarm(t)
}

// NextJobID returns an id that no job in the depot has had.
func (h *Host) NextJobID() (uint32, error) { return h.jobIDs.Next() }

// BeginDestroy waits briefly for room in the backlog of teardowns, and then
// frees the reserved descriptors until done is called.
func (h *Host) BeginDestroy() (done func()) {
	h.resources.teardowns.throttle()
	return h.resources.descriptors.Borrow()
}

// Close removes all that only a running server needs. Machines that were handed
// out run on, and must be detached first.
func (h *Host) Close(ctx context.Context) error {
	if h.readOnly != nil {
		return h.resources.depot.Close()
	}
	h.warm.close()
	return h.resources.close(ctx)
}
