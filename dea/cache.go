package dea

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
)

const (
	maxDroplet = 16 << 30
	maxUnused  = 7 * 24 * time.Hour

	entryPrefix = "droplet-"
)

var errDropletSize = fault.Invalid.Of(fault.File).Errorf("the droplet passes %d GiB", maxDroplet>>30)

// A checksum is a SHA-1 or SHA-256 in lower-case hex, or empty for none.
type checksum string

func parseChecksum(text string) (checksum, error) {
	digest := strings.ToLower(strings.TrimSpace(text))
	digest = strings.TrimPrefix(strings.TrimPrefix(digest, "sha256:"), "sha1:")
	if raw, err := hex.DecodeString(digest); text != "" && (err != nil || len(raw) != sha1.Size && len(raw) != sha256.Size) {
		return "", fault.Invalid.Errorf("the checksum is %.100q, want a SHA-256 or SHA-1 in hex", text)
	}
	return checksum(digest), nil
}

// copy copies a droplet and checks it.
func (c checksum) copy(dst io.Writer, src io.Reader) error {
	hash := sha256.New()
	if len(c) == 2*sha1.Size {
		hash = sha1.New()
	}
	n, err := io.Copy(io.MultiWriter(dst, hash), io.LimitReader(src, maxDroplet+1))
	switch got := checksum(hex.EncodeToString(hash.Sum(nil))); {
	case err != nil:
		return err
	case n > maxDroplet:
		return errDropletSize
	case c != "" && got != c:
		return fault.Invalid.Of(fault.File).Errorf("the droplet's checksum is %s, want %s", got, c)
	}
	return nil
}

// A cache keeps each archive in a directory of its own, which a container can
// be given without seeing any other.
type cache struct {
	dir  string
	http *http.Client

	mu      sync.Mutex // guards entries
	entries map[string]*entry
}

func newCache(dir string, client *http.Client) *cache {
	return &cache{dir: dir, http: client, entries: map[string]*entry{}}
}

type entry struct {
	dir  string
	http *http.Client
	// turn is held during a fill, and guards filled.
	turn   chan struct{}
	filled time.Time
}

// entry returns the place for a droplet. Its directory exists, its archive may not.
func (c *cache) entry(source string, sum checksum) (*entry, error) {
	if c.dir == "" {
		return nil, fault.Invalid.Errorf("the agent has no CacheDir")
	}
	key := cmp.Or(string(sum), fmt.Sprintf("source-%x", sha256.Sum256([]byte(source))))
	dir, err := filepath.Abs(filepath.Join(c.dir, entryPrefix+key))
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Only the cache's own mode keeps droplets private: vcap must read this one.
	now := time.Now()
	if err := cmp.Or(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o755), os.Chtimes(dir, now, now)); err != nil {
		return nil, err
	}
	c.prune(filepath.Dir(dir))
	if c.entries[dir] == nil {
		c.entries[dir] = &entry{dir: dir, http: c.http, turn: make(chan struct{}, 1)}
	}
	return c.entries[dir], nil
}

func (c *cache) prune(root string) {
	all, _ := os.ReadDir(root)
	for _, stored := range all {
		if info, err := stored.Info(); err == nil && strings.HasPrefix(stored.Name(), entryPrefix) && time.Since(info.ModTime()) > maxUnused {
			dir := filepath.Join(root, stored.Name())
			delete(c.entries, dir)
			_ = os.RemoveAll(dir) // the next droplet tries again
		}
	}
}

func (e *entry) archive() string { return filepath.Join(e.dir, "droplet") }

// fill makes sure that the archive is the source's as of since or later, so
// instances that start together share one download.
func (e *entry) fill(ctx context.Context, source string, sum checksum, since time.Time) error {
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if _, err := os.Stat(e.archive()); err == nil && (sum != "" || e.filled.After(since)) {
		return nil
	}
	fill := e.copyFile
	if isURL(source) {
		fill = e.download
	}
	if err := fill(ctx, source, sum); err != nil {
		return err
	}
	e.filled = time.Now()
	return nil
}

func (e *entry) copyFile(_ context.Context, path string, sum checksum) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return e.store(f, sum)
}

// store lets the archive appear only whole and checked.
func (e *entry) store(content io.Reader, sum checksum) error {
	return atomicfile.WriteShared(e.archive(), 0o644, func(w io.Writer) error { return sum.copy(w, content) })
}
