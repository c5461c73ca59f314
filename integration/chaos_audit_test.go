package integration_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// chaosView is the server's account of what it has, beside the kernel's.
type chaosView struct {
	infos   map[string]*proto.InfoResponse // by handle
	volumes []*proto.Volume
	images  []*proto.Image
	rules   string
	// groups has the addresses in the IP set of each group.
	groups  [][]string
	cgroups []string
}

func (r *chaosRun) look() (v chaosView, err error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Patience())
	defer cancel()
	c := client.New(r.host.Socket)
	defer func() { _ = c.Close() }()
	entries, err := c.BulkInfo(ctx, &proto.BulkInfoRequest{})
	if err != nil {
		return v, err
	}
	v = chaosView{infos: map[string]*proto.InfoResponse{}, rules: r.host.Rules(), cgroups: r.host.Cgroups()}
	for _, entry := range entries {
		if entry.Error != nil {
			return v, fmt.Errorf("%s: %s", entry.GetHandle(), entry.GetError())
		}
		v.infos[entry.GetHandle()] = entry.GetInfo()
	}
	var errs [3]error
	v.volumes, errs[0] = c.ListVolumes(ctx)
	v.images, errs[1] = c.ListImages(ctx)
	v.groups, errs[2] = chaosGroupSets(r.host)
	return v, errors.Join(errs[:]...)
}

// audit compares the server's first answers with every model.
func (r *chaosRun) audit() error {
	v, err := r.look()
	if err != nil {
		return err
	}
	containers := []*chaosModel{r.witness}
	var volumes, images []*chaosModel
	for _, c := range r.clients {
		containers, volumes, images = append(containers, c.containers...), append(volumes, c.volumes...), append(images, c.image)
	}
	if err := errors.Join(v.auditContainers(containers), v.auditVolumes(volumes, r.host.Depot), v.auditImages(images)); err != nil {
		return err
	}
	if r.app != nil {
		if err := r.app.audit(v); err != nil {
			return err
		}
	}
	// A container that is being removed leaves the firewall some time after the list.
	if v.checkLeftovers() != nil {
		harness.Eventually(r.t, func() error {
			v, err := r.look()
			return errors.Join(err, v.checkLeftovers())
		})
	}
	return nil
}

func (v chaosView) checkLeftovers() error {
	return errors.Join(v.checkNetwork(), v.checkGroups(), v.checkVolumeUsers(), v.checkUnnamedImages())
}

// chaosObserve settles each model on what was seen, and checks that nothing else was.
func chaosObserve(models []*chaosModel, seen map[string]chaosFacts, check func(*chaosModel) error) (err error) {
	for _, m := range models {
		facts := seen[m.handle]
		if delete(seen, m.handle); m.awaited != nil {
			continue
		}
		if mismatch := m.observe(facts); mismatch != nil {
			err = errors.Join(err, mismatch)
		} else if fault := check(m); fault != nil {
			err = errors.Join(err, m.failure(fault))
		}
	}
	for name := range seen {
		err = errors.Join(err, fmt.Errorf("%s should not exist", name))
	}
	return err
}

func (v chaosView) auditContainers(models []*chaosModel) error {
	seen := map[string]chaosFacts{}
	for handle, info := range v.infos {
		if !chaosIsInstance(info) {
			seen[handle] = chaosContainerFacts(info)
		}
	}
	for _, m := range models {
		m.dropRules(func(handle string) bool { return seen[handle] == nil })
	}
	return chaosObserve(models, seen, func(m *chaosModel) error {
		if m.unbooted = m.unbooted && m.facts()["state"] == "stopped"; !m.settled() || m.unbooted {
			return nil
		}
		return cmp.Or(v.checkKernel(m.facts()), v.checkRules(m.facts()), chaosCheckWork(m, v.infos[m.handle]))
	})
}

// auditVolumes comes after auditContainers.
func (v chaosView) auditVolumes(models []*chaosModel, depot string) error {
	seen := map[string]chaosFacts{}
	for _, volume := range v.volumes {
		if seen[volume.GetName()] = (chaosFacts{}); volume.SizeBytes != nil {
			seen[volume.GetName()]["size"] = fmt.Sprint(volume.GetSizeBytes())
		}
	}
	return chaosObserve(models, seen, func(m *chaosModel) error {
		dir, exists, maker := filepath.Join(depot, ".warden", "volumes", m.handle), m.facts() != nil, m.madeBy
		if m.madeBy = nil; maker != nil && exists != (maker.facts() != nil) {
			return fmt.Errorf("exists is %v, unlike %s, whose request was to make both", exists, maker.handle)
		}
		if exists {
			return chaosCheckFiles(dir+"/tmp/data", m.files)
		}
		if _, err := os.Lstat(dir); err == nil {
			return fmt.Errorf("%s is left", dir)
		}
		return nil
	})
}

func (v chaosView) checkVolumeUsers() error {
	for _, volume := range v.volumes {
		var want []string
		for handle, info := range v.infos {
			if chaosContainerFacts(info)["volume"] == volume.GetName() {
				want = append(want, handle)
			}
		}
		if slices.Sort(want); !slices.Equal(volume.GetHandles(), want) {
			return fmt.Errorf("volume %s is used by %q, want %q", volume.GetName(), volume.GetHandles(), want)
		}
	}
	return nil
}

// chaosIsUnnamed reports whether a later commit has taken the image's name.
func chaosIsUnnamed(image *proto.Image) bool { return image.GetReference() == image.GetDigest() }

func (v chaosView) checkUnnamedImages() error {
	for _, image := range v.images {
		if chaosIsUnnamed(image) && image.GetContainers() == 0 {
			return fmt.Errorf("image %s has neither a name nor a container", image.GetDigest())
		}
	}
	return nil
}

func (v chaosView) auditImages(models []*chaosModel) error {
	seen := map[string]chaosFacts{}
	for _, image := range v.images {
		if chaosIsUnnamed(image) {
			continue
		}
		seen[image.GetReference()] = chaosFacts{}
		for _, label := range image.GetLabels() {
			seen[image.GetReference()][label.GetKey()] = label.GetValue()
		}
	}
	return chaosObserve(models, seen, func(*chaosModel) error { return nil })
}
