package records

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// A handle's two keys are always written and deleted together.
func register(host, handle string) []clientv3.Op {
	return []clientv3.Op{clientv3.OpPut(handlesPrefix+handle, host), clientv3.OpPut(placedKey(host, handle), "")}
}

func unregister(host, handle string) []clientv3.Op {
	return []clientv3.Op{clientv3.OpDelete(handlesPrefix + handle), clientv3.OpDelete(placedKey(host, handle))}
}

// A Location is where a handle is registered.
type Location struct {
	Handle string
	// Host is empty if no host has the handle.
	Host string
	// Address is empty if the host is down.
	Address string
	// Pending says that a client is creating the container now.
	Pending bool

	revision int64
}

// Locate looks a handle up. Rather than call it free while etcd is missing some
// member's containers, it returns [ErrAwaited].
func (s *Store) Locate(ctx context.Context, handle string) (Location, error) {
	found, _, err := s.read(ctx, get(handlesPrefix+handle))
	var awaited []string
	if err == nil && len(found[0]) == 0 {
		found, awaited, err = s.readWithAwaited(ctx, get(handlesPrefix+handle), get(featuresKey))
	}
	switch {
	case err != nil:
		return Location{}, err
	case len(found[0]) > 0:
	case len(found[1]) == 0:
		return Location{}, ErrNoMembers
	case len(awaited) > 0:
		return Location{}, Awaiting(awaited[0])
	default:
		return Location{Handle: handle}, nil
	}
	at := Location{Handle: handle, Host: found[0].text(), revision: found[0].revision()}
	if found, _, err = s.read(ctx, get(livePrefix+at.Host), get(pendingKey(at.Host, handle))); err != nil {
		return Location{}, err
	}
	live, err := decode[Live](found[0])
	at.Address, at.Pending = live.Address, len(found[1]) > 0
	return at, err
}

// Free unregisters a handle whose container is gone, unless it was claimed
// again since it was located.
func (s *Store) Free(ctx context.Context, at Location) error {
	_, err := s.commit(ctx, when(unchanged(handlesPrefix+at.Handle, at.revision)), unregister(at.Host, at.Handle)...)
	return err
}

// Placed returns the handles registered to a host.
func (s *Store) Placed(ctx context.Context, host string) ([]string, error) {
	found, _, err := s.read(ctx, getKeys(placedKey(host, "")))
	if err != nil {
		return nil, err
	}
	handles := make([]string, len(found[0]))
	for i, kv := range found[0] {
		_, handles[i] = splitKey(kv, placedPrefix)
	}
	return handles, nil
}

// HostsByHandle returns the host of every registered handle.
func (s *Store) HostsByHandle(ctx context.Context) (map[string]string, error) {
	found, _, err := s.read(ctx, getAll(handlesPrefix))
	if err != nil {
		return nil, err
	}
	return hostsByHandle(found[0]), nil
}

// HostsByPrefix returns the host of every handle that begins with prefix. Like
// [Store.Locate], it fails while etcd may be missing some.
func (s *Store) HostsByPrefix(ctx context.Context, prefix string) (map[string]string, error) {
	found, awaited, err := s.readWithAwaited(ctx, getAll(handlesPrefix+prefix), get(featuresKey))
	switch {
	case err != nil:
		return nil, err
	case len(found[1]) == 0:
		return nil, ErrNoMembers
	case len(awaited) > 0:
		return nil, Awaiting(awaited[0])
	}
	return hostsByHandle(found[0]), nil
}

func hostsByHandle(found entries) map[string]string {
	hosts := make(map[string]string, len(found))
	for _, kv := range found {
		hosts[string(kv.Key[len(handlesPrefix):])] = string(kv.Value)
	}
	return hosts
}
