package app

import (
	"context"
	"errors"
	"slices"

	"github.com/warden/warden/dea"
)

// Scale gives an app that many instances. The highest indexes go first. If a new
// instance fails to start, the app keeps the count that it had.
func (m *Manager) Scale(ctx context.Context, name string, count int) error {
	if err := checkCount(count); err != nil {
		return err
	}
	return m.change(ctx, name, func(ctx context.Context, record *Record) error { return m.scale(ctx, record, count) })
}

func (m *Manager) scale(ctx context.Context, record *Record, count int) error {
	before := record.Instances
	if record.Instances, record.Stopped = count, false; record.pending(KindStart) {
		record.Rollout = nil
	}
	err := m.reach(ctx, record)
	if _, failed := errors.AsType[*dea.StartError](err); !failed || ctx.Err() != nil || count <= before {
		return err
	}
	record.Instances = before
	if saveErr := m.Store.Save(ctx, record); saveErr != nil {
		return errors.Join(err, saveErr)
	}
	return errors.Join(err, m.trim(ctx, record))
}

// reach saves a record and gives the app the count that it says.
func (m *Manager) reach(ctx context.Context, record *Record) error {
	survey, err := m.tidy(ctx, record)
	if err != nil {
		return err
	}
	if err := m.Store.Save(ctx, record); err != nil {
		return err
	}
	started, err := m.startMissing(ctx, record, survey)
	for _, i := range started {
		m.notef("%s: started", i.Handle)
	}
	if err != nil {
		return err
	}
	return m.trim(ctx, record)
}

// trim retires the surplus, once those that stay are on their port.
func (m *Manager) trim(ctx context.Context, record *Record) error {
	survey, err := m.Survey(ctx, record.Name)
	if err != nil {
		return err
	}
	surplus := record.Surplus(survey)
	for _, i := range survey.Instances {
		if !slices.Contains(surplus, i) {
			if err := m.reopen(ctx, i); err != nil {
				return err
			}
		}
	}
	return m.Discard(ctx, record, surplus)
}

// reopen puts a surveyed instance on its port, if a killed command left it off.
func (m *Manager) reopen(ctx context.Context, i *dea.Instance) (err error) {
	if port := i.Info.GetSharedPort(); port != nil && !port.GetOpen() {
		_, err = m.setOpen(ctx, i, true)
	}
	return err
}

// tidy removes the instances whose start or stop was cut short, and returns the rest.
// None of those is on the port, and under the lock nobody else is at work on them.
func (m *Manager) tidy(ctx context.Context, record *Record) (Survey, error) {
	survey, err := m.Survey(ctx, record.Name)
	if err != nil {
		return survey, err
	}
	if err := survey.Err(); err != nil && record.PinnedBy() != "" {
		return survey, err // Nothing can stand in for it on another host.
	}
	for _, lost := range survey.Lost {
		m.notef("%s: left out: %v", lost.Handle, lost.Err)
	}
	leftovers := slices.DeleteFunc(slices.Clone(survey.Instances), func(i *dea.Instance) bool { return !Unfinished(i) })
	survey.Instances = slices.DeleteFunc(survey.Instances, Unfinished)
	return survey, m.Discard(ctx, record, leftovers)
}
