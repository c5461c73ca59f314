package container

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/machine"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// The labels that make a container an instance of an app, which a clone is not.
const appLabelPrefix, appNameLabel = "app.", "app.name"

// NewClone returns a container that is born and waits for a Clone request.
func (h *Host) NewClone(original Container) Container {
	clone := h.New()
	clone.c.original = original.c
	return clone
}

// DoClone is a Create, on a container from [Host.NewClone], that takes its rootfs,
// files and settings from the original.
func (h hooks) DoClone(req *proto.CloneRequest, res *proto.CloneResponse) error {
	c, original := h.c, h.c.original
	if c.original = nil; original == nil {
		return fault.Invalid.Errorf("a Clone must be served by the container that it makes")
	}
	c.record.current.Store(&depot.Snapshot{State: depot.State(born), Handle: depot.Text(req.GetNewHandle())}) // For the log.
	s := original.snapshot()
	create, omitted := createLike(s, req)
	spec, err := c.host.parseCreate(create)
	if err != nil {
		return err
	}
	spec.machine.Rootfs, spec.machine.Like = string(s.RootfsName), &s.Allocation
	if spec.recordedMounts != nil {
		spec.recordedMounts = append([]depot.Mount{}, readOnlyMounts(s)...) // Parsing has followed any new link in them.
	}
	if s.Main != nil {
		spec.machine.ImageDefaults, spec.machine.User = true, string(s.Main.User)
	}
	if spec.settings.Limits, err = withLimits(s.Limits, req.GetLimits()); err != nil {
		return err
	}
	if spec.settings.Labels, err = withLabels(inheritedLabels(s, req), req.GetLabels()); err != nil {
		return err
	}

	ctx, cancel := original.whileLiving(h.peer.UntilDrain())
	defer cancel()
	created := &proto.CreateResponse{}
	if err := h.build(create, spec, func(spec *createSpec) error { return c.copy(ctx, original, req, spec) }, created); err != nil {
		return err
	}
	res.Handle, res.Mappings, res.ContainerId = created.Handle, created.Mappings, new(c.exported.ID)
	if len(omitted) > 0 {
		res.Warning = new("the clone lacks what the original has mounted writable on " + strings.Join(omitted, ", "))
	}
	return nil
}

// createLike returns the part of a clone's settings that a Create can express, and
// the targets of the mounts that it leaves out.
func createLike(s *depot.Snapshot, req *proto.CloneRequest) (create *proto.CreateRequest, omitted []string) {
	create = &proto.CreateRequest{
		Handle: req.NewHandle, Mappings: req.Mappings, NetOut: req.NetOut, Keep: &s.Allocation.Keep, AllowSetuid: &s.AllowSetuid,
		GraceTime: cmp.Or(req.GraceTime, s.GraceTime), Expiry: req.Expiry,
	}
	create.NeverReap = new(req.GetNeverReap() || create.GraceTime == nil)
	if s.SurvivesOOM {
		create.OnOom = proto.CreateRequest_KILL.Enum()
	}
	for _, m := range s.Mounts {
		if !m.ReadOnly {
			omitted = append(omitted, string(m.Target))
			continue
		}
		create.BindMounts = append(create.BindMounts, &proto.CreateRequest_BindMount{
			SrcPath: new(string(m.Source)), DstPath: new(string(m.Target)), Own: &m.Own, Mode: proto.CreateRequest_BindMount_RO.Enum(),
		})
	}
	for _, v := range volumeMountsToWire(s.Volumes) {
		if v.GetReadOnly() {
			create.Volumes = append(create.Volumes, v)
		} else {
			omitted = append(omitted, v.GetPath())
		}
	}
	return create, omitted
}

func readOnlyMounts(s *depot.Snapshot) []depot.Mount {
	return slices.DeleteFunc(slices.Clone(s.Mounts), func(m depot.Mount) bool { return !m.ReadOnly })
}

func inheritedLabels(s *depot.Snapshot, req *proto.CloneRequest) []depot.Label {
	_, isApp := findLabel(s.Labels, appNameLabel)
	return slices.DeleteFunc(slices.Clone(s.Labels), func(l depot.Label) bool {
		return req.GetClearLabels() || isApp && strings.HasPrefix(string(l.Key), appLabelPrefix)
	})
}

// copy gives a clone that has its machine the original's files, rules and main process.
func (c *instance) copy(ctx context.Context, original *instance, req *proto.CloneRequest, spec *createSpec) (err error) {
	if err := c.machine.CopyChanges(ctx, original.readChanges); err != nil {
		return err
	}
	// Last before they are attached, since the original may be able to put a link there.
	if err := machine.CheckMounts(readOnlyMounts(original.snapshot())); err != nil {
		return err
	}
	// The rules are taken this late because one that names a container ends with it.
	s := original.snapshot()
	if !req.GetClearNetOut() {
		if spec.settings.Egress, err = withRules(s.Egress, spec.settings.Egress); err != nil {
			return err
		}
	}
	if s.Main == nil {
		return nil
	}
	main := *s.Main
	main.Job, main.LastExit, main.Remove, main.Attach, main.StaysStopped = 0, nil, false, false, false
	return c.record.commit(func(s *depot.Snapshot) error { s.Main = &main; return nil })
}
