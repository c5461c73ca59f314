package app

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/proto"
)

// drainPoll is no shorter because each poll lists the host's tracked connections.
const drainPoll = 200 * time.Millisecond

// StartInstance starts an instance of the current revision, under a handle that is
// not in survey. It returns once that is healthy and on its port, or leaves nothing.
func (m *Manager) StartInstance(ctx context.Context, record *Record, index int, survey Survey, placement Placement) (*dea.Instance, error) {
	return m.startInstance(ctx, record, record.Current, index, survey, placement)
}

func (m *Manager) startInstance(ctx context.Context, record *Record, revision Revision, index int, survey Survey, placement Placement) (*dea.Instance, error) {
	hosts := placer{
		Hosts: m.Hosts, placement: placement, handle: survey.freeHandle(record.Name, index, record.Generation),
		labels: map[string]int{revisionLabel: revision.Number, generationLabel: record.Generation}, locked: !record.unlocked,
	}
	app, options := revision.instance(record.Name, index), dea.Options{}
	app.Progress = m.Step
	if revision.Droplet != nil {
		source, err := m.fetch(ctx, record.Name, revision.Droplet)
		if err != nil {
			return nil, &dea.StartError{Handle: hosts.handle, Step: dea.StepFetch, Err: err}
		}
		app.Droplet, app.Checksum, options.CacheDir = source.Location, source.Checksum, source.cacheDir
	}
	instance, err := dea.New(hosts, options).Start(ctx, app)
	if failure, ok := errors.AsType[*dea.StartError](err); ok {
		failure.Handle = hosts.handle
	}
	return instance, err
}

// setOpen opens or closes the shared port of a surveyed instance that has one.
func (m *Manager) setOpen(ctx context.Context, i *dea.Instance, open bool) (*proto.SharePortResponse, error) {
	server, _, err := m.Hosts.Locate(ctx, i.Handle)
	if err != nil {
		return nil, err
	}
	return ask[*proto.SharePortResponse](ctx, server.WithContainerID(i.Info.GetContainerId()), &proto.SharePortRequest{Handle: &i.Handle, Open: &open})
}

// drain takes a surveyed instance off its port, and waits until its connections
// have closed or their time is up.
func (m *Manager) drain(ctx context.Context, i *dea.Instance, limit time.Duration) error {
	if i.Info.GetSharedPort() == nil {
		return nil
	}
	for deadline, first := time.Now().Add(limit), true; ; first = false {
		left, err := m.setOpen(ctx, i, false)
		switch open := left.GetConnections(); {
		case errors.Is(err, client.ErrUnknownHandle):
			return nil
		case err != nil || open == 0:
			return err
		case !time.Now().Before(deadline):
			m.notef("%s: the drain time is over, with connections still open: %d", i.Handle, open)
			return nil
		case first:
			m.notef("%s: off its port; waiting up to %v for its connections to close", i.Handle, limit)
		}
		if err := sleep(ctx, drainPoll); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Retire drains and stops an instance. The record may be nil.
func (m *Manager) Retire(ctx context.Context, record *Record, i *dea.Instance) error {
	limit := DefaultDrain
	if record != nil {
		limit = record.drainTime()
	}
	// A Stop takes it off its port too, so an app can be stopped even on a full disk.
	if err := m.drain(ctx, i, limit); err != nil && ctx.Err() == nil {
		m.notef("%s: cannot wait for its connections: %v", i.Handle, err)
	}
	return i.Stop(ctx)
}

// drainTime lets an update's own drain time apply to the instances that it replaces.
func (r *Record) drainTime() time.Duration {
	if r.Rollout != nil {
		return r.Rollout.Target.Drain
	}
	return r.Current.Drain
}

// retireAll retires instances together, and returns those that have gone.
func (m *Manager) retireAll(ctx context.Context, record *Record, instances []*dea.Instance) (gone []*dea.Instance, err error) {
	outcomes := make([]error, len(instances))
	var all sync.WaitGroup
	for n, i := range instances {
		all.Go(func() {
			if err := m.Retire(ctx, record, i); err != nil {
				outcomes[n] = fmt.Errorf("%s: %w", i.Handle, err)
			}
		})
	}
	all.Wait()
	for n, i := range instances {
		if outcomes[n] == nil {
			gone = append(gone, i)
		}
	}
	return gone, errors.Join(outcomes...)
}

// Discard retires instances together. It fails only if one is left, and not for a hook.
func (m *Manager) Discard(ctx context.Context, record *Record, instances []*dea.Instance) error {
	gone, err := m.retireAll(ctx, record, instances)
	for _, i := range gone {
		m.notef("%s: stopped", i.Handle)
	}
	if err == nil {
		return nil
	}
	survey, surveyErr := m.Survey(ctx, record.Name)
	for _, i := range instances {
		if surveyErr != nil || survey.has(i.Handle) {
			return err
		}
	}
	m.notef("%v", err)
	return nil
}
