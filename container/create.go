package container

import (
	"cmp"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/machine"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/netin"
	"github.com/warden/warden/proto"
)

const maxHandle = 1024

// DoCreate makes a container that has no main process.
func (h hooks) DoCreate(req *proto.CreateRequest, res *proto.CreateResponse) error {
	return h.create(req, nil, res)
}

// create makes a container, with a main process unless launch is nil.
func (h hooks) create(req *proto.CreateRequest, launch *proto.LaunchRequest, res *proto.CreateResponse) error {
	c := h.c
	c.record.current.Store(&depot.Snapshot{State: depot.State(born), Handle: depot.Text(req.GetHandle())}) // For the log.
	spec, err := c.host.parseCreate(req)
	if err := cmp.Or(checkLaunch(launch), err); err != nil {
		return err
	}
	spec.machine.ImageDefaults, spec.machine.User = launch != nil || req.GetImageDefaults(), launch.GetUser()
	return h.build(req, spec, func(spec *createSpec) error {
		if launch == nil {
			return nil
		}
		return c.planMain(launch, spec)
	}, res)
}

// build takes a prebuilt machine, or builds one, lets prepare fill it and complete
// the spec, applies the mounts, limits and ports, and starts the main process if
// there is one. If any step fails, nothing of the container is left.
func (h hooks) build(req *proto.CreateRequest, spec createSpec, prepare func(*createSpec) error, res *proto.CreateResponse) error {
	c := h.c
	created := false
	defer func() { // Deferred, so that it also runs after a panic.
		if !created {
			c.charge.Release()
		}
	}()
	if err := c.admit(h.peer.Owner(), req.GetHandle(), &spec); err != nil {
		return err
	}

	m, err := c.host.provider.acquire(h.peer.UntilDrain(), spec.machine)
	if err != nil {
		return err
	}
	defer func() {
		if !created {
			c.warn("delete the snapshot", m.DeleteSnapshot())
			<-m.Discard()
		}
	}()
	now := time.Now()
	c.attach(m, &depot.Snapshot{
		Allocation: m.Allocation(), Handle: depot.Text(cmp.Or(req.GetHandle(), h.peer.Owner().Qualify(m.Allocation().ID))), State: depot.State(born),
		CreatedAt: now.Unix(), CreatedNanos: int64(now.Nanosecond()), RootfsName: depot.Text(spec.machine.Rootfs), Mounts: spec.recordedMounts,
		SurvivesOOM: req.GetOnOom() == proto.CreateRequest_KILL,
	})

	if err := prepare(&spec); err != nil {
		return err
	}
	if err := c.mount(h.peer.UntilDrain(), spec); err != nil {
		return err
	}
	if spec.settings.Mappings, err = c.takePorts(spec.ports); err != nil {
		return err
	}
	spec.settings.MemberNames = memberNames(spec.settings.Groups, c.handle(), spec.aliases)
	if err := c.change(func(s *depot.Settings) { *s = spec.settings }); err != nil {
		return err
	}
	recordMain, err := c.launchMain()
	if err != nil {
		return err
	}
	// This writes the first snapshot. From here on, the container outlives a crash.
	if err := c.record.commit(together(moveTo(active), recordMain)); err != nil {
		return err
	}
	if alive := c.observe(); !alive {
		return errors.New("the container's init died as it was being created")
	}
	if err := m.ConfirmVolumes(); err != nil {
		return err
	}
	created = true
	c.host.living.Store(c, nil)
	res.Handle, res.Mappings = new(c.handle()), mappingsToWire(spec.settings.Mappings)
	if h.peer.Features().Has(feature.ContainerIDs) {
		res.ContainerId = new(c.exported.ID)
	}
	return nil
}

// A createSpec is a Create request that has been checked.
type createSpec struct {
	machine  machine.Spec
	mounts   []sandbox.Mount
	ports    []netin.Mapping
	aliases  []string
	settings depot.Settings
	// recordedMounts is nil on a server that never boots a container again.
	recordedMounts []depot.Mount
}

// parseCreate refuses what it can before anything is made.
func (h *Host) parseCreate(req *proto.CreateRequest) (spec createSpec, err error) {
	if length := len(req.GetHandle()); length > maxHandle {
		return spec, fault.Invalid.Of(fault.Container).Errorf("the handle has %d bytes: the limit is %d", length, maxHandle)
	}
	spec.machine.Rootfs = cmp.Or(req.GetRootfs(), h.config.Server.Rootfs)
	spec.machine.Keep = req.GetKeep()
	spec.settings.GraceTime = graceTime(req.GraceTime, req.GetNeverReap() || req.GetKeep() && req.GraceTime == nil, h.config.Server.GraceTime)
	if spec.settings.Expiry, err = parseExpiry(req.GetExpiry()); err != nil {
		return spec, err
	}
	if err := h.parseMounts(req, &spec); err != nil {
		return spec, err
	}
	if spec.ports, err = parseMappings(req.GetMappings()); err != nil {
		return spec, err
	}
	if spec.settings.Egress, err = parseNetOut(req.GetNetOut()); err != nil {
		return spec, err
	}
	if spec.settings.Groups, spec.aliases, err = parseGroups(req); err != nil {
		return spec, err
	}
	if spec.machine.Address, err = parseNetwork(req.GetNetwork()); err != nil {
		return spec, err
	}
	if spec.settings.Labels, err = withLabels(nil, req.GetLabels()); err != nil {
		return spec, err
	}
	spec.settings.Limits, err = withLimits(depot.Limits{}, req.GetLimits())
	return spec, err
}

// parseNetwork takes an address, with or without the /30 that it stands for.
func parseNetwork(text string) (netip.Addr, error) {
	if text == "" {
		return netip.Addr{}, nil
	}
	address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimSpace(text), "/30"))
	if err != nil || !address.Is4() {
		return netip.Addr{}, fault.Invalid.Of(fault.Network).Errorf("network %.64q is not an IPv4 address", text)
	}
	return address, nil
}
