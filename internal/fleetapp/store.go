package fleetapp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/mtls"
	"github.com/warden/warden/internal/fleet/records"
)

// A signedRecord is what etcd holds. The leader runs what a record says, so without
// the signature, whoever can write to etcd could run anything on the hosts.
type signedRecord struct {
	Record    json.RawMessage `json:"record"`
	Signature mtls.Signature  `json:"signature"`
}

// store is [app.Store] in etcd. It holds one app's lock at a time.
type store struct {
	*Fleet
	priority records.Priority
	locked   string
	lock     *records.Lock
}

func (f *Fleet) newStore(priority records.Priority) *store {
	return &store{Fleet: f, priority: priority}
}

func (s *store) Lock(ctx context.Context, name string) (context.Context, func(), error) {
	lock, held, err := s.records.LockApp(ctx, name, s.priority)
	if errors.Is(err, records.ErrLocked) {
		return nil, nil, app.Busy(name)
	} else if err != nil {
		return nil, nil, err
	}
	s.locked, s.lock = name, lock
	return held, lock.Unlock, nil
}

func (s *store) lockOf(name string) (*records.Lock, error) {
	if s.lock == nil || s.locked != name {
		return nil, fmt.Errorf("app %s is not locked", name)
	}
	return s.lock, nil
}

func (s *store) Load(ctx context.Context, name string) (*app.Record, error) {
	text, err := s.records.App(ctx, name)
	if err != nil || text == "" {
		return nil, err
	}
	var signed signedRecord
	var record *app.Record
	if err = json.Unmarshal([]byte(text), &signed); err == nil {
		err = s.identity.Check(signed.Record, signed.Signature)
	}
	if err == nil {
		if record, err = app.ParseRecord(signed.Record); err != nil {
			return nil, err
		} else if record.Name == name {
			return record, nil
		}
		err = fmt.Errorf("it is that of %q", record.Name)
	}
	return nil, fault.Advise(fault.Denied.Errorf("the definition of app %s in etcd is not signed for it by a certificate of the fleet: %w", name, err),
		"if the CA was replaced, add the old one to ca.pem until each app has been scaled or updated; otherwise stop the app and start it again")
}

func (s *store) Save(ctx context.Context, record *app.Record) error {
	lock, err := s.lockOf(record.Name)
	if err != nil {
		return err
	}
	var signed signedRecord
	if signed.Record, err = record.Marshal(); err != nil {
		return err
	}
	if signed.Signature, err = s.identity.Sign(signed.Record); err != nil {
		return err
	}
	text, err := json.Marshal(signed)
	if err != nil {
		return err
	}
	return lock.Save(ctx, string(text))
}

func (s *store) Delete(ctx context.Context, name string) error {
	lock, err := s.lockOf(name)
	if err != nil {
		return err
	}
	return lock.Delete(ctx)
}

func (s *store) Names(ctx context.Context) ([]string, error) {
	apps, err := s.records.Apps(ctx)
	return slices.Sorted(maps.Keys(apps)), err
}
