package records

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	root        = "/warden/"
	featuresKey = root + "features"
	idKey       = root + "id"
	commonKey   = root + "common"
	leaderKey   = root + "leader"   // concurrency.Election appends /LEASE
	sectionsKey = root + "sections" // /NUMBER follows it in the keys of the sections

	// A host's name follows these.
	membersPrefix = root + "members/"
	livePrefix    = root + "live/"
	cordonsPrefix = root + "cordons/"
	awaitedPrefix = root + "awaited/"

	// A handle follows this.
	handlesPrefix = root + "handles/"

	// A group follows the first, and HOST/GROUP the second.
	groupsPrefix  = root + "groups/"
	groupedPrefix = root + "grouped/"

	// HOST/HANDLE follows these, so that a member reads only its own.
	placedPrefix  = root + "placed/"
	pendingPrefix = root + "pending/"

	// An app's name follows the first, and APP/LEASE the second.
	appsPrefix  = root + "apps/"
	locksPrefix = root + "locks/"
)

func placedKey(host, handle string) string  { return placedPrefix + host + "/" + handle }
func pendingKey(host, handle string) string { return pendingPrefix + host + "/" + handle }

// splitKey returns the parts of a placed or pending key.
func splitKey(kv *mvccpb.KeyValue, prefix string) (host, handle string) {
	host, handle, _ = strings.Cut(strings.TrimPrefix(string(kv.Key), prefix), "/")
	return host, handle
}

func get(key string) clientv3.Op       { return clientv3.OpGet(key) }
func getAll(prefix string) clientv3.Op { return clientv3.OpGet(prefix, clientv3.WithPrefix()) }
func getKeys(prefix string) clientv3.Op {
	return clientv3.OpGet(prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
}

func count(prefix string) clientv3.Op {
	return clientv3.OpGet(prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
}

func put[R record](key string, value R, options ...clientv3.OpOption) clientv3.Op {
	return clientv3.OpPut(key, encode(value), options...)
}

func when(conditions ...clientv3.Cmp) []clientv3.Cmp { return conditions }

// unchanged holds if key was last written at revision; 0 means that it is absent.
func unchanged(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}

func absent(key string) clientv3.Cmp  { return unchanged(key, 0) }
func present(key string) clientv3.Cmp { return clientv3.Compare(clientv3.ModRevision(key), ">", 0) }

// noneWrittenAfter holds if no key under prefix is newer than revision. It
// does not notice deletions.
func noneWrittenAfter(prefix string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(prefix), "<", revision+1).WithPrefix()
}

// entries is the result of one get.
type entries []*mvccpb.KeyValue

// revision returns when a single key was last written, or 0 if it is absent.
func (e entries) revision() int64 {
	if len(e) == 0 {
		return 0
	}
	return e[0].ModRevision
}

// text returns a single key's value, or "" if it is absent.
func (e entries) text() string {
	if len(e) == 0 {
		return ""
	}
	return string(e[0].Value)
}

func encode[R record](value R) string {
	text, _ := json.Marshal(value) // records hold only strings, integers and maps of them
	return string(text)
}

// decode returns a single key's record, or the zero record if it is absent.
func decode[R record](e entries) (value R, err error) {
	if len(e) == 0 {
		return value, nil
	}
	if err := json.Unmarshal(e[0].Value, &value); err != nil {
		return value, fmt.Errorf("the fleet's record %q is damaged: %w", e[0].Key, err)
	}
	return value, nil
}

// decodeAll returns records by what follows prefix in their keys.
func decodeAll[R record](e entries, prefix string) (map[string]R, error) {
	values := make(map[string]R, len(e))
	for i, kv := range e {
		value, err := decode[R](e[i:])
		if err != nil {
			return nil, err
		}
		values[strings.TrimPrefix(string(kv.Key), prefix)] = value
	}
	return values, nil
}
