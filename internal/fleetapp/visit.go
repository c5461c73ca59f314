package fleetapp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/fleet/records"
)

// A lockedApp is an app whose lock is held, so that nobody else is at work on it.
type lockedApp struct {
	*app.Manager
	fleet  *Fleet
	record *app.Record
}

// withApp runs a task under an app's lock. The record is nil if the app has none.
func (f *Fleet) withApp(ctx context.Context, name string, priority records.Priority, note func(string, ...any), task func(context.Context, lockedApp) error) error {
	m := &app.Manager{Hosts: f.Hosts(), Store: f.newStore(priority), Note: note}
	defer m.Close()
	held, unlock, err := m.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	record, err := m.Store.Load(held, name)
	if err == nil {
		err = task(held, lockedApp{m, f, record})
	}
	if err != nil && held.Err() != nil {
		return context.Cause(held)
	}
	return err
}

// start starts an instance away from the app's others.
func (a lockedApp) start(ctx context.Context, index int, survey app.Survey) (*dea.Instance, error) {
	var placement app.Placement
	for _, i := range survey.Instances {
		placement.Siblings = append(placement.Siblings, i.Handle)
	}
	return a.StartInstance(ctx, a.record, index, survey, placement)
}

// retire stops the instances that pick selects, and returns what is left.
func (a lockedApp) retire(ctx context.Context, pick func(app.Survey) []*dea.Instance) (app.Survey, error) {
	survey, err := a.Survey(ctx, a.record.Name)
	if err != nil {
		return survey, err
	}
	if picked := pick(survey); len(picked) > 0 {
		if err := a.Discard(ctx, a.record, picked); err != nil {
			return survey, err
		}
		survey.Instances = slices.DeleteFunc(survey.Instances, func(i *dea.Instance) bool { return slices.Contains(picked, i) })
	}
	return survey, nil
}

// unfinished picks the instances that an earlier holder of the lock left half started or half stopped.
func unfinished(survey app.Survey) []*dea.Instance {
	return slices.DeleteFunc(slices.Clone(survey.Instances), func(i *dea.Instance) bool { return !app.Unfinished(i) })
}

// visit brings one app in line with its record. A command always goes first: the
// leader stays away from an app that one has locked, and stops when one asks.
func (l *leader) visit(ctx context.Context, name string) error {
	defer l.client.CloseIdle() // An open connection would keep a half started instance from being reaped.
	note := func(format string, args ...any) { l.log.Info(fmt.Sprintf(format, args...), "app", name) }
	locked := false
	err := l.withApp(ctx, name, records.GivesWay, note, func(ctx context.Context, a lockedApp) error {
		if locked = true; a.record == nil {
			return nil
		}
		_, err := a.retire(ctx, func(s app.Survey) []*dea.Instance {
			return slices.Compact(slices.SortedFunc(slices.Values(append(unfinished(s), a.record.Surplus(s)...)), byHandle))
		})
		if a.record.Stopped {
			if survey, err := a.Survey(ctx, name); err == nil && len(survey.Instances)+len(survey.Lost) == 0 {
				return a.Forget(ctx, name, a.record)
			}
			return err
		}
		// An instance that will not stop is no reason to go without another.
		return errors.Join(err, l.fill(ctx, a), a.CopyDroplets(ctx, a.record))
	})
	if errors.Is(err, records.ErrWanted) || !locked && errors.Is(err, client.ErrWrongState) {
		return nil
	}
	return err
}

func byHandle(a, b *dea.Instance) int { return strings.Compare(a.Handle, b.Handle) }

// fill starts an instance for each vacancy, until one fails.
func (l *leader) fill(ctx context.Context, a lockedApp) error {
	for range a.record.Instances {
		if _, vacant, err := l.vacancy(ctx, a); !vacant {
			return err
		}
		if err := l.starts.Wait(ctx); err != nil {
			return err
		}
		// The host may have returned during the wait.
		survey, err := a.Survey(ctx, a.record.Name)
		if err != nil {
			return err
		}
		index, vacant, err := l.vacancy(ctx, a)
		if !vacant {
			return err
		}
		instance, err := a.start(ctx, index, survey)
		if err != nil {
			return err
		}
		l.log.Info("replaced an instance", "app", a.record.Name, "index", index, "handle", instance.Handle, "host", instance.Host)
	}
	return nil
}

func (l *leader) vacancy(ctx context.Context, a lockedApp) (index int, found bool, err error) {
	placed, err := l.hostsOf(ctx, a.record.Name)
	if err != nil {
		return 0, false, err
	}
	if indexes := goalOf(a.record).vacancies(seatsByApp(placed)[a.record.Name], *l.verdict.Load()); len(indexes) > 0 {
		return indexes[0], true, nil
	}
	return 0, false, nil
}
