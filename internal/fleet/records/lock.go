package records

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/warden/warden/internal/fault"
)

// lockTimeout outlasts the lease of a dead holder, and a leader's cleaning up.
const lockTimeout = 3 * leaseSeconds * time.Second

var (
	// ErrLocked reports that another holds an app's lock and is alive.
	ErrLocked = errors.New("the app is locked")
	// ErrWanted is why a lock that gives way has ended.
	ErrWanted = errors.New("a client wants to change the app")

	errLockLost = fault.Unavailable.Errorf("the app's lock in etcd was lost")
	errAcquired = errors.New("acquired")
)

// A Priority says what happens when two want the lock of one app.
type Priority int

const (
	// Insists turns others away. It waits for a holder that gives way or is dead.
	Insists Priority = iota
	// GivesWay waits for nobody, and ends when another wants the lock.
	GivesWay
)

// A Lock is the right to change one app.
//
// Each who wants it writes a key under a lease, and the oldest key holds it. A
// holder that insists deletes the other keys. So a refusal comes at once, and a
// waiter that hears nothing has a dead holder's lease to wait out.
type Lock struct {
	store *Store
	lease *concurrency.Session
	app   string
	key   string
	end   context.CancelCauseFunc
}

// LockApp takes an app's lock, or returns [ErrLocked]. held ends with ctx, and
// when the lock is lost or should be given up. Unlock must follow in any case.
func (s *Store) LockApp(ctx context.Context, app string, priority Priority) (_ *Lock, held context.Context, err error) {
	lease, err := s.newLease(ctx)
	if err != nil {
		return nil, nil, err
	}
	held, end := context.WithCancelCause(ctx)
	l := &Lock{s, lease, app, fmt.Sprintf("%s%x", lockPrefix(app), lease.Lease()), end}
	if err := l.acquire(ctx, priority); err != nil {
		l.Unlock()
		return nil, nil, err
	}
	go func() { end(l.defend(held, priority)) }()
	go func() {
		<-lease.Done()
		end(errLockLost)
	}()
	return l, held, nil
}

// lockPrefix escapes the name, in which a slash would reach into the keys of another app.
func lockPrefix(app string) string { return locksPrefix + url.PathEscape(app) + "/" }

func (l *Lock) acquire(ctx context.Context, priority Priority) error {
	queue, enter := lockPrefix(l.app), clientv3.OpPut(l.key, "", clientv3.WithLease(l.lease.Lease()))
	if first, err := l.store.try(ctx, when(noneWrittenAfter(queue, 0)), enter); first || err != nil {
		return err
	}
	if priority == GivesWay {
		return ErrLocked
	}
	if _, err := l.store.commit(ctx, nil, enter); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	err := l.store.watch(ctx, queue, func() error {
		found, _, err := l.store.read(ctx, get(l.key), clientv3.OpGet(queue, clientv3.WithFirstCreate()...))
		switch {
		case err != nil:
			return err
		case len(found[0]) == 0:
			return ErrLocked
		case string(found[1][0].Key) == l.key:
			return errAcquired
		}
		return nil
	}, clientv3.WithPrefix())
	switch {
	case errors.Is(err, errAcquired):
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return ErrLocked
	}
	return err
}

// defend answers those who want the lock, and returns why the holder must stop.
// It outlasts trouble with etcd for as long as the lease does.
func (l *Lock) defend(ctx context.Context, priority Priority) error {
	for {
		err := l.store.watch(ctx, lockPrefix(l.app), func() error { return l.answer(ctx, priority) }, clientv3.WithPrefix())
		if ctx.Err() != nil || !errors.Is(err, ErrUnavailable) {
			return err
		}
		time.Sleep(time.Second)
	}
}

func (l *Lock) answer(ctx context.Context, priority Priority) error {
	found, _, err := l.store.read(ctx, get(l.key), getKeys(lockPrefix(l.app)))
	switch {
	case err != nil:
		return err
	case len(found[0]) == 0:
		return errLockLost
	case len(found[1]) > 1 && priority == GivesWay:
		return ErrWanted
	}
	for _, kv := range found[1] {
		if key := string(kv.Key); key != l.key {
			if err := l.write(ctx, clientv3.OpDelete(key)); err != nil {
				return err
			}
		}
	}
	return nil
}

// write runs ops only while the lock is held.
func (l *Lock) write(ctx context.Context, ops ...clientv3.Op) error {
	held, err := l.store.try(ctx, when(present(l.key)), ops...)
	if err == nil && !held {
		return errLockLost
	}
	return err
}

// Unlock gives the lock up. If etcd is away, its lease runs out.
func (l *Lock) Unlock() {
	l.end(nil)
	l.lease.Orphan()
	l.store.revoke(context.Background(), l.lease.Lease())
}
