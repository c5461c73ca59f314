// Package app starts, scales, updates and stops apps, on one server or in a fleet.
//
// Each command takes the app's lock, records what is wanted, and then brings the
// containers in line with the record. Every step looks first at what is there, so
// a command that was killed is finished by repeating it.
package app

import (
	"context"
	"errors"
	"fmt"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// Hosts is where instances run. Its methods must be safe for concurrent use.
type Hosts interface {
	// Place makes a container.
	Place(context.Context, *proto.CreateRequest, Placement) (*proto.CreateResponse, error)
	// BulkInfo and Locate are those of [dea.Hosts].
	BulkInfo(context.Context, *proto.BulkInfoRequest) ([]*proto.BulkInfoResponse_Entry, error)
	Locate(ctx context.Context, handle string) (server *client.Client, address string, err error)
	// Servers returns the hosts that are up, by name.
	Servers(context.Context) (map[string]*client.Client, error)
}

// A Placement says where a container should go. Both fields hold handles.
type Placement struct {
	// Beside is the instance that it replaces, whose host's port must go on serving.
	Beside string
	// Siblings are those that it should not fail together with.
	Siblings []string
}

// A Store keeps the records of apps.
type Store interface {
	// Load returns nil if the app has no record.
	Load(ctx context.Context, name string) (*Record, error)
	Save(context.Context, *Record) error
	Delete(ctx context.Context, name string) error
	Names(context.Context) ([]string, error)
	// Lock fails with [Busy] while another has the app's lock. held ends when it is lost.
	Lock(ctx context.Context, name string) (held context.Context, unlock func(), err error)
}

var errBusy = errors.New("another command is changing it")

// Busy returns the refusal of an app's lock.
func Busy(name string) error {
	return fault.WrongState.Wrap(fault.Advise(fmt.Errorf("app %s is locked: %w", name, errBusy), "try again when that one has ended"))
}

// A Manager carries out commands. Close it afterwards.
type Manager struct {
	Hosts Hosts
	// Store is nil if there is none. Apps can then only be started and stopped.
	Store Store
	// CacheDir keeps downloads. If it is empty, they go with Close.
	CacheDir string
	// Step and Note, unless nil, hear of each step of a start, and of all other
	// progress. They may be called concurrently.
	Step func(dea.Step)
	Note func(format string, args ...any)

	files localFiles
}

// Close removes the manager's copies of droplets.
func (m *Manager) Close() error { return m.files.remove() }

func (m *Manager) notef(format string, args ...any) {
	if m.Note != nil {
		m.Note(format, args...)
	}
}

var errNoStore = fault.Unsupported.Of(fault.Feature).New("there is nowhere to keep an app's definition",
	"upgrade the servers, and in a fleet run 'wardenctl fleet finalize'")

// Lock is [Store.Lock], but the lock outlasts ctx, so that an interrupted command can
// clear up under it. held ends with either.
func (m *Manager) Lock(ctx context.Context, name string) (held context.Context, unlock func(), err error) {
	if m.Store == nil {
		return nil, nil, errNoStore
	}
	lasting, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	stopWaiting := context.AfterFunc(ctx, giveUp)
	locked, release, err := m.Store.Lock(lasting, name)
	if stopWaiting(); err != nil {
		giveUp()
		return nil, nil, err
	}
	held, end := context.WithCancelCause(ctx)
	context.AfterFunc(locked, func() { end(context.Cause(locked)) })
	return held, func() { release(); giveUp(); end(nil) }, nil
}

// change runs a command on an app that has a record, under its lock.
func (m *Manager) change(ctx context.Context, name string, command func(context.Context, *Record) error) error {
	// An owner writes its own records, so root must not act on one.
	if owner.Of(name) != owner.None {
		return fault.Denied.New(fmt.Sprintf("app %.200q belongs to a user of the restricted socket", name), "only that user can change it")
	}
	if name == "" {
		return NotFound(name)
	}
	held, unlock, err := m.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	record, err := m.Store.Load(held, name)
	if err != nil {
		return err
	} else if record == nil {
		return m.explainNoRecord(held, name)
	}
	switch err = command(held, record); {
	case err != nil && ctx.Err() != nil:
		err = ctx.Err()
	case err != nil && held.Err() != nil:
		err = fault.Advise(fmt.Errorf("the app's lock was lost: %w", context.Cause(held)), "repeat the command to finish it")
	}
	return err
}

func (m *Manager) explainNoRecord(ctx context.Context, name string) error {
	if survey, _ := m.Survey(ctx, name); len(survey.Instances) > 0 {
		return fault.WrongState.New(fmt.Sprintf("app %s has no stored definition: an older release or a Go program started it", name),
			"stop it, and start it again with 'wardenctl app start'")
	}
	return NotFound(name)
}

// NotFound returns the error about an app that does not exist.
func NotFound(name string) error {
	return fault.NotFound.Of(fault.Container).New(fmt.Sprintf("no app is named %q", name), "'wardenctl app list' shows the apps")
}
