package container

import (
	"context"
	"path"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/machine"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/volume"
	"github.com/warden/warden/proto"
)

const maxBindMounts = 256

// parseMounts fills in a spec's bind mounts and volumes, and what they ask of the machine.
func (h *Host) parseMounts(req *proto.CreateRequest, spec *createSpec) (err error) {
	if spec.mounts, err = parseBindMounts(req.GetBindMounts()); err != nil {
		return err
	}
	own := slices.ContainsFunc(req.GetBindMounts(), (*proto.CreateRequest_BindMount).GetOwn)
	if own || req.GetKeep() || h.config.Server.Features.Has(feature.Start) {
		if spec.recordedMounts, err = machine.RecordMounts(spec.mounts); err != nil {
			return err
		}
	}
	spec.machine.SetID = machine.SetIDOf(&depot.Snapshot{Mounts: spec.recordedMounts, AllowSetuid: req.GetAllowSetuid()})
	spec.machine.Volumes, err = parseVolumeMounts(req.GetVolumes(), spec.mounts)
	return err
}

func parseBindMounts(wanted []*proto.CreateRequest_BindMount) ([]sandbox.Mount, error) {
	if err := atMost(maxBindMounts, len(wanted), "bind mounts"); err != nil {
		return nil, err
	}
	var mounts []sandbox.Mount
	for _, w := range wanted {
		// Any mode but RW is read-only, also one from a newer protocol.
		mount := sandbox.Mount{Source: w.GetSrcPath(), Target: w.GetDstPath(), ReadOnly: w.GetMode() != proto.CreateRequest_BindMount_RW}
		if w.GetOwn() {
			mount.Owners = sandbox.SourceOwner
		}
		if err := mount.Validate(); err != nil {
			return nil, err
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

func parseVolumeMounts(wanted []*proto.VolumeMount, binds []sandbox.Mount) ([]depot.VolumeMount, error) {
	var mounts []depot.VolumeMount
	for _, w := range wanted {
		if w.Name != nil { // An empty name is more likely an unset variable than a wish to lose the data.
			if err := volume.CheckName(w.GetName()); err != nil {
				return nil, err
			}
		}
		target := w.GetPath()
		if path.IsAbs(target) {
			target = path.Clean(target)
		}
		if slices.ContainsFunc(binds, func(b sandbox.Mount) bool { return path.Join("/", b.Target) == target }) {
			return nil, fault.Invalid.Of(fault.Volume).Errorf("a volume and a bind mount are both mounted on %.200q", target)
		}
		mounts = append(mounts, depot.VolumeMount{Name: w.GetName(), Target: depot.Text(target), ReadOnly: w.GetReadOnly()})
	}
	return mounts, depot.CheckVolumeMounts(mounts)
}

// mount attaches a new container's mounts, and notes what later boots need of them.
func (c *instance) mount(ctx context.Context, spec createSpec) error {
	mounted, err := c.machine.Mount(ctx, c.handle(), spec.machine, spec.mounts)
	if err != nil {
		return err
	}
	return c.record.commit(func(s *depot.Snapshot) error {
		s.Volumes, s.MountUser, s.AllowSetuid = mounted.Volumes, depot.Text(mounted.User), spec.machine.SetID.Honour
		return nil
	})
}

func volumeMountsToWire(mounts []depot.VolumeMount) []*proto.VolumeMount {
	var wire []*proto.VolumeMount
	for _, m := range mounts {
		w := &proto.VolumeMount{Path: new(string(m.Target)), ReadOnly: &m.ReadOnly}
		if m.Name != "" {
			w.Name = &m.Name
		}
		wire = append(wire, w)
	}
	return wire
}
