package container

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

const maxBindMounts = 256

// BeforeCreate refuses what it can before anything is made.
func (h hooks) BeforeCreate(req *proto.CreateRequest, _ *proto.CreateResponse) error {
	h.current.Store(&depot.Snapshot{Handle: depot.Text(req.GetHandle())})
	if err := cmp.Or(
		atMost(maxBindMounts, len(req.GetBindMounts()), "bind mounts"),
		atMost(maxMappings, len(req.GetMappings()), "port mappings"),
	); err != nil {
		return err
	}
	for _, mount := range bindMounts(req) {
		if err := mount.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// AroundCreate makes the container exist, by saving it, or leaves nothing of it.
func (h hooks) AroundCreate(_ *proto.CreateRequest, _ *proto.CreateResponse, next func() error) error {
	created := false
	defer func() { // deferred, to cover a panic too
		if !created && h.shell != nil {
			h.warn("disown the container", h.disown())
			<-h.abandon()
		}
	}()
	if err := next(); err != nil {
		return err
	}
	if err := h.record(func(s *depot.Snapshot) { s.State = depot.Active }); err != nil {
		return err
	}
	h.tenant.Store(h.instance)
	if h.initDied.Load() {
		return errors.New("the container's init died as it was being created")
	}
	created = true
	return nil
}

// DoCreate moves into a shell and fits it out as the request asks.
func (h hooks) DoCreate(req *proto.CreateRequest, res *proto.CreateResponse) error {
	address, err := parseNetwork(req.GetNetwork())
	if err != nil {
		return err
	}
	labels, err := withLabels(nil, req.GetLabels())
	if err != nil {
		return err
	}
	b, release, err := h.host.plan(h.peer.Context(), cmp.Or(req.GetRootfs(), h.host.config.Server.Rootfs))
	if err != nil {
		return err
	}
	defer release()
	if h.shell, err = h.host.obtain(b, address); err != nil {
		return err
	}

	res.Handle = new(cmp.Or(req.GetHandle(), h.ID))
	h.current.Store(&depot.Snapshot{
		Allocation: h.Allocation, Handle: depot.Text(res.GetHandle()), CreatedAt: time.Now().Unix(), RootfsName: depot.Text(b.name),
		Settings: depot.Settings{Labels: labels, GraceTime: graceTime(req.GraceTime, req.GetNeverReap(), h.host.config.Server.GraceTime)},
	})
	if err := h.sandbox.Bind(bindMounts(req)); err != nil {
		return err
	}
	if err := h.limitAll(req.GetLimits()); err != nil {
		return err
	}
	res.Mappings, err = h.mapPorts(req.GetMappings()...)
	return err
}

// obtain returns a warm shell if one fits, and else builds one.
func (h *Host) obtain(b blueprint, address netip.Addr) (s *shell, err error) {
	if !address.IsValid() {
		s = h.warm.take(b)
	}
	if s == nil {
		s, err = h.provision(b, address)
	}
	if isScarcity(err) {
		inTheWay := func(shelf *shelf) bool {
			return !address.IsValid() || errors.Is(err, errNoUID) ||
				slices.ContainsFunc(shelf.shells, func(warm *shell) bool { return warm.Subnet.Contains(address) })
		}
		h.warm.without(inTheWay, func() { s, err = h.provision(b, address) })
	}
	if err == nil {
		h.warm.stock(b)
	}
	return s, err
}

// isScarcity reports whether warm shells or pending teardowns may hold what was missing.
func isScarcity(err error) bool { return errors.Is(err, errNoNetwork) || errors.Is(err, errNoUID) }

func bindMounts(req *proto.CreateRequest) []sandbox.Mount {
	var mounts []sandbox.Mount
	for _, m := range req.GetBindMounts() {
		// Any mode but RW is read-only, also one from a newer protocol.
		mounts = append(mounts, sandbox.Mount{Source: m.GetSrcPath(), Target: m.GetDstPath(), ReadOnly: m.GetMode() != proto.CreateRequest_BindMount_RW})
	}
	return mounts
}

// parseNetwork takes an address, with or without the /30 that it stands for.
func parseNetwork(text string) (netip.Addr, error) {
	if text == "" {
		return netip.Addr{}, nil
	}
	address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimSpace(text), "/30"))
	if err != nil || !address.Is4() {
		return netip.Addr{}, fmt.Errorf("network %.64q is not an IPv4 address", text)
	}
	return address, nil
}
