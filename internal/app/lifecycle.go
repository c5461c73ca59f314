package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/app/handles"
	"github.com/warden/warden/internal/fault"
)

// parallelStarts bounds the connections and open droplets of one command.
const parallelStarts = 32

// Start starts a new app and returns once all its instances are healthy. If one
// fails, nothing is left. The definition's droplet is the source's.
func (m *Manager) Start(ctx context.Context, name string, count int, definition Definition, source Source) ([]*dea.Instance, error) {
	if source.Location != "" {
		definition.Droplet = &Droplet{}
	}
	if err := cmp.Or(checkCount(count), definition.validate(name, source)); err != nil {
		return nil, err
	}
	if err := m.requireAbsent(ctx, name); err != nil {
		return nil, err
	}
	record := &Record{Name: name, Instances: count, Current: Revision{1, definition}, Generation: 1}
	held, unlock, err := m.Lock(ctx, name)
	if errors.Is(err, client.ErrUnsupported) {
		return m.startUnrecorded(ctx, record, source)
	} else if err != nil {
		return nil, err
	}
	defer unlock()
	if err := m.requireAbsent(held, name); err != nil {
		return nil, err
	}
	instances, err := m.startRecorded(held, record, source)
	if err != nil {
		ctx = context.WithoutCancel(ctx)
		_, stopErr := m.retireAll(ctx, record, instances)
		_ = m.Forget(ctx, name, record) // The next start or stop of that name does it.
		return nil, errors.Join(stopErr, err)
	}
	return instances, nil
}

func (m *Manager) requireAbsent(ctx context.Context, name string) error {
	survey, err := m.Survey(ctx, name)
	if len(survey.Instances) == 0 {
		return cmp.Or(err, survey.Err())
	}
	first := survey.Instances[0]
	return fault.AlreadyExists.Of(fault.Container).New(fmt.Sprintf("an app named %q exists already (%s is %s)", name, first.Handle, first.State),
		fmt.Sprintf("choose another name, or run 'wardenctl app stop %s' first", name))
}

func (m *Manager) startRecorded(ctx context.Context, record *Record, source Source) (instances []*dea.Instance, err error) {
	if source.Location != "" {
		if m.Step != nil {
			m.Step(dea.StepFetch)
		}
		droplet, err := m.pack(ctx, source)
		if err == nil {
			record.Current.Droplet, err = droplet, m.store(ctx, record.Name, droplet)
		}
		if err != nil {
			return nil, &dea.StartError{Handle: handles.Of(record.Name, 0, 1), Step: dea.StepFetch, Err: err}
		}
	}
	record.Rollout = &Rollout{Kind: KindStart, Target: record.Current}
	if err := m.Store.Save(ctx, record); err != nil {
		return nil, err
	}
	if instances, err = m.startMissing(ctx, record, Survey{}); err != nil {
		return instances, err
	}
	return instances, m.finish(ctx, record)
}

// startUnrecorded starts an app that can be listed and stopped, but not changed.
func (m *Manager) startUnrecorded(ctx context.Context, record *Record, source Source) (_ []*dea.Instance, err error) {
	record.unlocked = true
	m.files.mu.Lock()
	source.cacheDir, err = m.cacheDir(source)
	m.files.add("", source)
	m.files.mu.Unlock()
	if err != nil {
		return nil, err
	}
	instances, err := m.startMissing(ctx, record, Survey{})
	if err != nil {
		_, stopErr := m.retireAll(context.WithoutCancel(ctx), record, instances)
		return nil, errors.Join(stopErr, err)
	}
	return instances, nil
}

// startMissing starts an instance for each index that has none. It gives up at the
// first failure, and returns those that had started by then.
func (m *Manager) startMissing(ctx context.Context, record *Record, survey Survey) ([]*dea.Instance, error) {
	instances, placement := make([]*dea.Instance, record.Instances), Placement{Siblings: survey.handles()}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelStarts)
	for index := range instances {
		if len(survey.at(index, record)) > 0 {
			continue
		}
		group.Go(func() (err error) {
			if err = groupCtx.Err(); err == nil {
				instances[index], err = m.StartInstance(groupCtx, record, index, survey, placement)
			}
			return err
		})
	}
	err := group.Wait()
	if err != nil && ctx.Err() != nil {
		err = stopReason(ctx)
	}
	return slices.DeleteFunc(instances, func(i *dea.Instance) bool { return i == nil }), err
}

// stopReason tells a lost lock from an interruption, whose cause may be a signal.
func stopReason(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, client.ErrUnavailable) {
		return cause
	}
	return ctx.Err()
}

// Stop drains and destroys an app's instances, forgets the app, and returns those
// that have gone.
func (m *Manager) Stop(ctx context.Context, name string) ([]*dea.Instance, error) {
	if name == "" {
		return nil, NotFound(name)
	}
	// An app can be stopped without its lock or record, as on an older server.
	var record *Record
	held, unlock, lockErr := m.Lock(ctx, name)
	if lockErr == nil {
		defer unlock()
		ctx = held
	}
	if m.Store != nil {
		record, _ = m.Store.Load(ctx, name)
	}
	// A start fails when its instances go, and then clears up after itself.
	if errors.Is(lockErr, errBusy) && record != nil && !record.pending(KindStart) {
		return nil, lockErr
	}
	survey, err := m.Survey(ctx, name)
	if err != nil {
		return nil, err
	}
	exists, marked := record != nil || len(survey.Instances)+len(survey.Lost) > 0, false
	if lockErr == nil && record != nil {
		// A fleet's leader then replaces nothing, and stops what this command cannot reach.
		hosts := record.dropletHosts()
		record.Instances, record.Stopped, record.Rollout = 0, true, nil
		marked = m.Store.Save(ctx, record) == nil
		m.prune(ctx, name, record, hosts)
	}
	gone, err := m.retireAll(ctx, record, survey.Instances)
	if lockErr == nil && m.requireAbsent(ctx, name) == nil {
		if forgetErr := m.Forget(ctx, name, record); exists {
			err = errors.Join(err, forgetErr)
		}
	}
	if !exists {
		return nil, NotFound(name)
	} else if marked {
		survey.Lost = slices.DeleteFunc(survey.Lost, m.leaveToLeader)
	}
	return gone, errors.Join(err, survey.Err())
}

// leaveToLeader reports whether a fleet's leader will stop a stopped app's container.
func (m *Manager) leaveToLeader(lost Lost) bool {
	away := errors.Is(lost.Err, client.ErrUnavailable)
	if away {
		m.notef("%s stops when its host returns.", lost.Handle)
	}
	return away
}

// Forget removes an app's droplets and its record, which may be nil. The caller holds the lock.
func (m *Manager) Forget(ctx context.Context, name string, record *Record) error {
	var hosts []string
	if record != nil {
		hosts = record.dropletHosts()
	}
	if err := m.Store.Delete(ctx, name); err != nil {
		return err
	}
	m.prune(ctx, name, nil, hosts)
	return nil
}
