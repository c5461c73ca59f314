package fleetapp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/fleet/records"
)

// Drained is what a drain did.
type Drained struct {
	Moved []Move `json:"moved"`
	Left  []Stay `json:"left"`
}

// A Move is an instance and the one that has taken its place.
type Move struct {
	Handle  string `json:"handle"`
	To      string `json:"to"`
	Address string `json:"address"`
}

// A Stay is a container that a drain cannot move.
type Stay struct {
	Handle string `json:"handle"`
	Reason string `json:"reason"`
}

// Drain cordons a host and moves its apps' instances to others, one at a time and
// new before old. An app that fails stays as it is, and the others still move.
func (f *Fleet) Drain(ctx context.Context, host string, note func(format string, args ...any)) (Drained, error) {
	done := Drained{Moved: []Move{}, Left: []Stay{}}
	if store, err := f.Store(ctx); err != nil {
		return done, err
	} else if store == nil {
		return done, fault.Advise(feature.Unsupported(feature.Of(feature.FleetApps), "the fleet has not finalized it"),
			"once every host has it, run: wardenctl fleet finalize")
	}
	if err := f.records.Cordon(ctx, host, true); err != nil {
		return done, err
	}
	handles, err := f.records.Placed(ctx, host)
	if err != nil {
		return done, err
	}
	apps, err := f.records.Apps(ctx)
	if err != nil {
		return done, err
	}
	byApp := map[string][]string{}
	for _, handle := range handles {
		if name, _, ok := app.ParseHandle(handle); ok && apps[name] != 0 {
			byApp[name] = append(byApp[name], handle)
		} else {
			done.Left = append(done.Left, Stay{handle, "belongs to no app with a stored definition"})
		}
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(byApp)) {
		if err := f.withApp(ctx, name, records.Insists, note, func(ctx context.Context, a lockedApp) error {
			return a.leave(ctx, host, &done)
		}); ctx.Err() != nil {
			return done, context.Cause(ctx)
		} else if err != nil {
			failures = append(failures, fmt.Errorf("move app %s: %w", name, err))
		}
	}
	return done, errors.Join(failures...)
}

// leave moves the app's instances off a host.
func (a lockedApp) leave(ctx context.Context, host string, done *Drained) error {
	if a.record == nil {
		return nil // It was stopped meanwhile.
	}
	survey, err := a.retire(ctx, unfinished)
	if err != nil {
		return err
	}
	// A start or update that was killed has not recorded the volumes of its image.
	a.record.HasVolumes = a.record.HasVolumes || slices.ContainsFunc(survey.Instances, app.HasVolume)
	placed, err := a.fleet.hostsOf(ctx, a.record.Name)
	if err != nil {
		return err
	}
	for _, handle := range slices.Sorted(maps.Keys(placed)) {
		_, index, _ := app.ParseHandle(handle)
		switch {
		case placed[handle] != host:
			continue
		case index >= a.record.Instances:
		case a.record.PinnedBy() != "":
			done.Left = append(done.Left, Stay{handle, a.record.PinnedBy()})
			continue
		default:
			next, err := a.successor(ctx, index, func(i *dea.Instance) bool { return placed[i.Handle] != host })
			if err != nil {
				return err
			}
			done.Moved = append(done.Moved, Move{handle, next.Handle, next.Address()})
		}
		// If the host is down, the leader does this when it returns.
		if _, err := a.retire(ctx, func(s app.Survey) []*dea.Instance {
			return slices.DeleteFunc(slices.Clone(s.Instances), func(i *dea.Instance) bool { return i.Handle != handle })
		}); err != nil {
			return err
		}
	}
	return nil
}

// successor returns an instance with the index that serves elsewhere. It starts one
// unless a drain that was killed has done so.
func (a lockedApp) successor(ctx context.Context, index int, elsewhere func(*dea.Instance) bool) (*dea.Instance, error) {
	survey, err := a.Survey(ctx, a.record.Name)
	if err != nil {
		return nil, err
	}
	serves := func(i *dea.Instance) bool { return i.Index == index && elsewhere(i) && app.Sound(i) }
	if at := slices.IndexFunc(survey.Instances, serves); at >= 0 {
		return survey.Instances[at], nil
	}
	next, err := a.start(ctx, index, survey)
	if err != nil {
		return nil, err
	}
	a.Note("%s: healthy at %s", next.Handle, next.Address())
	return next, a.Prove(ctx, a.record, next)
}
