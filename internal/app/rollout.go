package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const (
	// probation is how long a new instance must last before the old one leaves its port.
	probation = time.Second
	// lastLines is how much of a failed instance's log an error shows.
	lastLines = 20
)

// A RolloutError is the failure of a new instance, after which the app was put back.
type RolloutError struct{ error }

// Unwrap returns the cause, which is a [*dea.StartError].
func (e RolloutError) Unwrap() error { return e.error }

func (m *Manager) begin(ctx context.Context, record *Record, rollout Rollout) error {
	record.Generation++
	record.Rollout = &rollout
	return m.roll(ctx, record)
}

// roll saves a record and carries out its rollout, or undoes it if an instance fails.
func (m *Manager) roll(ctx context.Context, record *Record) error {
	if err := m.Store.Save(ctx, record); err != nil {
		return err
	}
	rollout := record.Rollout
	err := m.replace(ctx, record, func(i *dea.Instance) bool {
		return i.State == dea.Running && RevisionOf(i) == rollout.Target.Number &&
			(rollout.Kind != KindRestart || number(i, generationLabel) >= record.Generation)
	})
	if err == nil {
		return m.finish(ctx, record)
	}
	if _, failed := errors.AsType[*dea.StartError](err); !failed || ctx.Err() != nil {
		return err
	}
	hosts := record.dropletHosts()
	if rollout.Target.Number != record.Current.Number {
		m.notef("%s: going back to revision %d", record.Name, record.Current.Number)
		// The record still has the rollout, so that after a kill both it and a rollback can be run.
		back := *record
		back.Rollout = &Rollout{Target: record.Current}
		if backErr := m.replace(ctx, &back, func(i *dea.Instance) bool { return RevisionOf(i) == record.Current.Number }); backErr != nil {
			return errors.Join(err, fmt.Errorf("go back to revision %d: %w", record.Current.Number, backErr))
		}
	}
	record.Rollout = nil
	if saveErr := m.Store.Save(ctx, record); saveErr != nil {
		return errors.Join(err, saveErr)
	}
	m.prune(ctx, record.Name, record, hosts)
	return RolloutError{err}
}

// finish makes a rollout's target the current revision.
func (m *Manager) finish(ctx context.Context, record *Record) error {
	survey, err := m.Survey(ctx, record.Name)
	if err != nil {
		return err
	}
	if len(survey.Instances) > 0 {
		record.HasVolumes = slices.ContainsFunc(survey.Instances, HasVolume)
	}
	hosts := record.dropletHosts()
	if record.Rollout.Target.Number != record.Current.Number {
		record.Previous = new(record.Current)
	}
	record.Current, record.Rollout = record.Rollout.Target, nil
	if err := m.Store.Save(ctx, record); err != nil {
		return err
	}
	m.prune(ctx, record.Name, record, hosts)
	return nil
}

// replace leaves each index of a rollout with one instance, and one that is wanted.
func (m *Manager) replace(ctx context.Context, record *Record, wanted func(*dea.Instance) bool) error {
	survey, err := m.tidy(ctx, record)
	if err != nil {
		return err
	}
	for index := range record.Instances {
		if only := record.Rollout.Index; only != nil && *only != index {
			continue
		}
		rivals := survey.at(index, record)
		if len(rivals) == 1 && wanted(rivals[0]) {
			if err := m.reopen(ctx, rivals[0]); err != nil {
				return err
			}
			continue
		}
		if survey, err = m.replaceAt(ctx, record, survey, index, wanted); err != nil {
			return err
		}
	}
	return m.Discard(ctx, record, slices.DeleteFunc(survey.Instances, func(i *dea.Instance) bool { return i.Index < record.Instances }))
}

// replaceAt returns what there is of the app afterwards. The old instances are
// stopped only if the new one is still healthy once they have drained.
func (m *Manager) replaceAt(ctx context.Context, record *Record, survey Survey, index int, wanted func(*dea.Instance) bool) (Survey, error) {
	old := survey.at(index, record)
	var next *dea.Instance
	var err error
	if at := slices.IndexFunc(old, wanted); at >= 0 {
		next, old = old[at], slices.Delete(slices.Clone(old), at, at+1)
		err = m.reopen(ctx, next)
	} else {
		next, err = m.startSuccessor(ctx, record, survey, index, old)
	}
	if err != nil {
		return survey, err
	}
	if _, err := m.confirm(ctx, record, next, old); err != nil {
		return survey, err
	}
	for _, i := range old {
		if err := m.drain(ctx, i, record.drainTime()); err != nil {
			return survey, err
		}
	}
	if survey, err = m.confirm(ctx, record, next, old); err != nil {
		return survey, err
	}
	survey.Instances = slices.DeleteFunc(survey.Instances, func(i *dea.Instance) bool { return i.Index == index && i.Handle != next.Handle })
	return survey, m.discardDrained(ctx, record, old)
}

// discardDrained is Discard for instances that have had their drain time.
func (m *Manager) discardDrained(ctx context.Context, record *Record, instances []*dea.Instance) error {
	return m.Discard(ctx, &Record{Name: record.Name}, instances)
}

func (m *Manager) startSuccessor(ctx context.Context, record *Record, survey Survey, index int, old []*dea.Instance) (*dea.Instance, error) {
	placement, handle := Placement{Siblings: survey.handles()}, survey.freeHandle(record.Name, index, record.Generation)
	if len(old) > 0 {
		placement.Beside = old[0].Handle
	}
	m.notef("%s: starting (%d of %d)", handle, index+1, record.Instances)
	next, err := m.startInstance(ctx, record, record.Rollout.Target, index, survey, placement)
	if err != nil {
		return nil, err
	}
	m.notef("%s: healthy", handle)
	return next, sleep(ctx, probation)
}

// Prove gives a new instance time to fail. If it does, Prove retires it and says why.
func (m *Manager) Prove(ctx context.Context, record *Record, next *dea.Instance) error {
	if err := sleep(ctx, probation); err != nil {
		return err
	}
	_, err := m.confirm(ctx, record, next, nil)
	return err
}

// confirm surveys the app. If the next instance does not run well, it puts the old
// ones back on their port, retires that one, and fails.
func (m *Manager) confirm(ctx context.Context, record *Record, next *dea.Instance, old []*dea.Instance) (Survey, error) {
	survey, err := m.awaitRunning(ctx, record.Name, next.Handle)
	now := survey.find(next.Handle)
	if err != nil || now != nil && Sound(now) {
		return survey, err
	}
	for _, i := range old {
		if i = survey.find(i.Handle); i != nil {
			if err := m.reopen(ctx, i); err != nil {
				return survey, err
			}
		}
	}
	failure := &dea.StartError{Handle: next.Handle, Step: dea.StepHealth, Err: fault.WrongState.Of(fault.Program).Errorf("it has gone")}
	if now == nil {
		return survey, failure
	}
	failure.Err = fault.WrongState.Of(fault.Program).Errorf("it did not stay healthy, and is %s", now.State)
	_, _ = now.ReadLog(ctx, &proto.LogsRequest{Tail: new(uint64(lastLines))}, func(log *proto.LogsResponse) error { // The failure stands without it.
		for _, chunk := range log.GetChunks() {
			failure.Output += string(chunk.GetData())
		}
		return nil
	})
	return survey, errors.Join(failure, m.Discard(ctx, record, []*dea.Instance{now}))
}

// Sound reports whether a surveyed instance runs, is healthy, and is on its port if it has one.
func Sound(i *dea.Instance) bool {
	port := i.Info.GetSharedPort()
	return i.State == dea.Running && (port == nil || port.GetServing())
}

// awaitRunning gives an instance that has missed a health check time to pass the next few.
func (m *Manager) awaitRunning(ctx context.Context, name, handle string) (Survey, error) {
	const patience = 3 * time.Second
	for deadline := time.Now().Add(patience); ; {
		survey, err := m.Survey(ctx, name)
		i := survey.find(handle)
		if err != nil || i == nil || Sound(i) || i.State != dea.Unhealthy && i.State != dea.Running || time.Now().After(deadline) {
			return survey, err
		}
		if err := sleep(ctx, drainPoll); err != nil {
			return survey, err
		}
	}
}
