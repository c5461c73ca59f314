package app

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// DropletCopies is how many hosts of a fleet keep each droplet.
const DropletCopies = 3

// A Droplet is an archive that servers keep, under its SHA-256.
type Droplet struct {
	Digest string   `json:"digest"`
	Hosts  []string `json:"hosts,omitempty"`
}

// A Source is a droplet as [dea.App] takes it. The zero value is none.
type Source struct {
	Location, Checksum string
	// cacheDir is set only for a URL that is not packed first.
	cacheDir string
}

// cacheDir needs m.files.mu.
func (m *Manager) cacheDir(source Source) (string, error) {
	if m.CacheDir != "" || !strings.Contains(source.Location, "://") {
		return m.CacheDir, nil
	}
	return m.files.directory()
}

// pack makes a local archive of a droplet, which no server has yet.
func (m *Manager) pack(ctx context.Context, source Source) (*Droplet, error) {
	m.files.mu.Lock()
	defer m.files.mu.Unlock()
	cache, err := m.cacheDir(source)
	if err != nil {
		return nil, err
	}
	defer func() { _ = m.files.removeDirectory() }() // The archive is a copy of the download.
	digest, err := m.files.write(func(w io.Writer) error {
		return dea.New(nil, dea.Options{CacheDir: cache}).Pack(ctx, w, source.Location, source.Checksum)
	})
	return &Droplet{Digest: digest}, err
}

// fetch returns a local copy of a droplet, from the first host that has it whole.
func (m *Manager) fetch(ctx context.Context, name string, droplet *Droplet) (Source, error) {
	m.files.mu.Lock()
	defer m.files.mu.Unlock()
	if source, found := m.files.byDigest[droplet.Digest]; found {
		return source, nil
	}
	servers, err := m.Hosts.Servers(ctx)
	if err != nil {
		return Source{}, err
	}
	err = fault.Unavailable.Errorf("its hosts %q are down", droplet.Hosts)
	for _, host := range droplet.Hosts {
		if servers[host] == nil {
			continue
		}
		var digest string
		digest, err = m.files.write(func(w io.Writer) error { return Download(ctx, servers[host], name, droplet.Digest, w, math.MaxUint64) })
		if digest == droplet.Digest {
			return m.files.byDigest[digest], nil
		}
		err = cmp.Or(err, errors.New("it is damaged"))
	}
	return Source{}, fault.Advise(fmt.Errorf("read the stored droplet: %w", err), "give it again with 'wardenctl app update NAME DROPLET'")
}

// keepers orders the hosts by a hash, so that an app's droplets go to the same few.
func keepers(name string, servers map[string]*client.Client) []string {
	ranks := map[string][]byte{}
	for host := range servers {
		sum := sha256.Sum256([]byte(name + "/" + host))
		ranks[host] = sum[:]
	}
	return slices.SortedFunc(maps.Keys(ranks), func(a, b string) int { return bytes.Compare(ranks[a], ranks[b]) })
}

// store copies a droplet until enough hosts that are up have it. One will do.
func (m *Manager) store(ctx context.Context, name string, droplet *Droplet) error {
	servers, err := m.Hosts.Servers(ctx)
	if err != nil {
		return err
	}
	copies := len(slices.DeleteFunc(slices.Clone(droplet.Hosts), func(host string) bool { return servers[host] == nil }))
	others := slices.DeleteFunc(keepers(name, servers), func(host string) bool { return slices.Contains(droplet.Hosts, host) })
	err = fault.Unavailable.Errorf("no host is up")
	for _, host := range others[:min(len(others), 2*DropletCopies)] {
		if copies >= DropletCopies {
			break
		}
		if err = m.copyTo(ctx, servers[host], name, droplet); err == nil {
			copies, droplet.Hosts = copies+1, append(slices.Clip(droplet.Hosts), host)
		}
	}
	if copies == 0 {
		return fmt.Errorf("store the droplet: %w", err)
	} else if _, alone := servers[""]; copies == 1 && !alone {
		m.notef("%s: only one host has the droplet, so no instance can start while that host is away", name)
	}
	return nil
}

func (m *Manager) copyTo(ctx context.Context, server *client.Client, name string, droplet *Droplet) error {
	source, err := m.fetch(ctx, name, droplet)
	if err != nil {
		return err
	}
	file, err := os.Open(source.Location)
	if err != nil {
		return err
	}
	defer file.Close()
	return Upload(ctx, server, name, droplet.Digest, file)
}

// CopyDroplets makes up for the hosts that a record's droplets were on and that are
// down, and saves the record if that changes it. The caller holds the app's lock.
func (m *Manager) CopyDroplets(ctx context.Context, record *Record) (err error) {
	changed := false
	for _, revision := range record.revisions() {
		if droplet := revision.Droplet; droplet != nil {
			before := len(droplet.Hosts)
			err = errors.Join(err, m.store(ctx, record.Name, droplet))
			changed = changed || len(droplet.Hosts) != before
		}
	}
	if changed {
		err = errors.Join(err, m.Store.Save(ctx, record))
	}
	return err
}

// dropletHosts returns the hosts that keep any of a record's droplets.
func (r *Record) dropletHosts() (hosts []string) {
	for _, revision := range r.revisions() {
		if revision.Droplet != nil {
			hosts = append(hosts, revision.Droplet.Hosts...)
		}
	}
	return hosts
}

// prune removes the droplets that a record, which may be nil, does not name. It looks
// on the given hosts and where a killed command would have put one. What it cannot
// remove is left to the next command.
func (m *Manager) prune(ctx context.Context, name string, record *Record, hosts []string) {
	keep := []string{recordFile}
	if record != nil {
		for _, revision := range record.revisions() {
			if revision.Droplet != nil {
				keep = append(keep, revision.Droplet.Digest)
			}
		}
	}
	servers, _ := m.Hosts.Servers(ctx)
	usual := keepers(name, servers)[:min(len(servers), DropletCopies)]
	for _, host := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(hosts, usual)))) {
		if server := servers[host]; server != nil {
			_, _ = server.Do(ctx, &proto.RemoveAppFilesRequest{App: &name, Keep: keep})
		}
	}
}
