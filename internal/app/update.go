package app

import (
	"context"
	"fmt"
	"reflect"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A Change is what an update names. All else stays as it is.
type Change struct {
	// Edit changes a copy of the current definition.
	Edit func(*Definition) error
	// Droplet, unless it is the zero value, replaces the droplet.
	Droplet Source
	// Pull has the image fetched anew, in case its tag has moved.
	Pull bool
	// Instances, unless nil, is the count once the update has succeeded.
	Instances *int
}

// Update replaces an app's instances with those of a changed definition, one at a
// time and new before old. If one fails, the app goes back to what it was.
func (m *Manager) Update(ctx context.Context, name string, change Change) error {
	if change.Instances != nil {
		if err := checkCount(*change.Instances); err != nil {
			return err
		}
	}
	return m.change(ctx, name, func(ctx context.Context, record *Record) error {
		next, err := m.edited(ctx, record, change)
		if err != nil {
			return err
		}
		moved := change.Pull && m.pull(ctx, record.Name, next.Rootfs)
		switch same := next.equal(record.Current.Definition); {
		case record.pending(KindUpdate) && next.equal(record.Rollout.Target.Definition):
			m.notef("%s: going on with the update that was interrupted", name)
			record.Rollout.Target.Droplet = next.Droplet
			err = m.roll(ctx, record)
		case !same:
			err = m.begin(ctx, record, Rollout{Kind: KindUpdate, Target: Revision{record.Generation + 1, next}})
		case moved:
			err = m.begin(ctx, record, Rollout{Kind: KindRestart, Target: Revision{record.Current.Number, next}})
		default:
			// This is no new revision, so a rollback still leads to the one before.
			m.notef("%s: the definition is unchanged", name)
			record.Rollout = &Rollout{Kind: KindUpdate, Target: Revision{record.Current.Number, next}}
			err = m.roll(ctx, record)
		}
		if err != nil || change.Instances == nil {
			return err
		}
		return m.scale(ctx, record, *change.Instances)
	})
}

// edited returns the current definition with a change, whose droplet it stores.
func (m *Manager) edited(ctx context.Context, record *Record, change Change) (next Definition, err error) {
	next = record.Current.clone()
	if err := change.Edit(&next); err != nil {
		return next, err
	}
	if change.Droplet.Location == "" {
		return next, next.validate(record.Name, change.Droplet)
	}
	next.Droplet = &Droplet{}
	if err := next.validate(record.Name, change.Droplet); err != nil {
		return next, err
	}
	m.notef("%s: %s", record.Name, dea.StepFetch)
	if next.Droplet, err = m.pack(ctx, change.Droplet); err != nil {
		return next, fmt.Errorf("%s: %w", dea.StepFetch, err)
	}
	return next, m.store(ctx, record.Name, next.Droplet)
}

// pull fetches an image on the hosts that run an instance of it, and reports whether
// any instance has an older one. A host that cannot pull goes on with what it has.
func (m *Manager) pull(ctx context.Context, name, reference string) (moved bool) {
	survey, _ := m.Survey(ctx, name) // The rollout reports a failure.
	digests := map[string]string{}
	for _, i := range survey.Instances {
		if _, asked := digests[i.Host]; !asked {
			var image *proto.Image
			if server, _, err := m.Hosts.Locate(ctx, i.Handle); err == nil {
				image, _ = server.PullImage(ctx, reference, nil)
			}
			digests[i.Host] = image.GetDigest()
		}
		moved = moved || digests[i.Host] != "" && digests[i.Host] != i.Info.GetDetails().GetImage().GetDigest()
	}
	return moved
}

// Rollback returns an app to the revision that it had before its last update, or
// before the one that was interrupted. A second rollback undoes the first.
func (m *Manager) Rollback(ctx context.Context, name string) error {
	return m.change(ctx, name, func(ctx context.Context, record *Record) error {
		switch {
		case record.pending(KindRollback):
			m.notef("%s: going on with the rollback that was interrupted", name)
			return m.roll(ctx, record)
		case record.pending(KindUpdate):
			return m.begin(ctx, record, Rollout{Kind: KindRollback, Target: record.Current})
		case record.Previous == nil:
			return fault.WrongState.Errorf("app %s has never been updated, so there is nothing to roll back to", name)
		}
		return m.begin(ctx, record, Rollout{Kind: KindRollback, Target: *record.Previous})
	})
}

// Restart replaces all of an app's instances, or the one with an index, as an update does.
func (m *Manager) Restart(ctx context.Context, name string, index *int) error {
	return m.change(ctx, name, func(ctx context.Context, record *Record) error {
		switch {
		case index != nil && (*index < 0 || *index >= record.Instances):
			return fault.NotFound.Of(fault.Container).Errorf("app %s has no instance %d: it has %d, numbered from 0", name, *index, record.Instances)
		case record.pending(KindUpdate) || record.pending(KindRollback):
			return fault.WrongState.New(fmt.Sprintf("'app %s' of %s was interrupted", record.Rollout.Kind, name),
				fmt.Sprintf("repeat it, or run 'wardenctl app rollback %s'", name))
		case record.pending(KindRestart) && reflect.DeepEqual(record.Rollout.Index, index):
			m.notef("%s: going on with the restart that was interrupted", name)
			return m.roll(ctx, record)
		}
		return m.begin(ctx, record, Rollout{Kind: KindRestart, Target: record.Current, Index: index})
	})
}
