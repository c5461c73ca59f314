package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"golang.org/x/sys/unix"
)

// A layer's directory holds these two.
const (
	layerFiles = "fs"
	factsFile  = "layer.json"
)

const reportInterval = 100 * time.Millisecond

type layerFacts struct {
	Size uint64 `json:"size"`
	// Opaque says that the layer hides all those beneath it.
	Opaque bool `json:"opaque"`
}

// ensureLayer unpacks a layer unless the store has it. If another pull is at
// work on it, it waits for that, and takes over should that fail.
func (p *pull) ensureLayer(ctx context.Context, layer v1.Layer, diffID v1.Hash) (facts layerFacts, err error) {
	progress := Progress{Layer: diffID.String()}
	if !p.src.plain {
		digest, digestErr := layer.Digest()
		size, sizeErr := layer.Size()
		if err := errors.Join(digestErr, sizeErr); err != nil {
			return facts, err
		}
		progress = Progress{Layer: digest.String(), Total: uint64(max(size, 0))}
	}
	done, err := p.claim(ctx, diffID.Hex)
	if err != nil {
		return facts, err
	}
	defer done()

	stored, err := os.ReadFile(filepath.Join(p.layerDir(diffID.Hex), factsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return p.fetchLayer(&meter{Layer: layer, ctx: ctx, pull: p, progress: progress, hash: sha256.New()}, diffID)
	} else if err != nil {
		return facts, err
	}
	progress.Done, progress.Cached = progress.Total, true
	p.report(progress)
	return facts, json.Unmarshal(stored, &facts)
}

// claim waits until no other pull is at work on the layer.
func (p *pull) claim(ctx context.Context, id string) (done func(), err error) {
	ours := make(chan struct{})
	for {
		p.mu.Lock()
		theirs, busy := p.unpacking[id]
		if !busy {
			p.unpacking[id] = ours
		}
		p.mu.Unlock()
		p.watchdog.Reset(stallTimeout)
		if !busy {
			return func() {
				p.mu.Lock()
				defer p.mu.Unlock()
				delete(p.unpacking, id)
				close(ours)
			}, nil
		}
		select {
		case <-theirs:
		case <-time.After(stallTimeout / 2): // theirs has its own watchdog
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *pull) fetchLayer(m *meter, diffID v1.Hash) (facts layerFacts, err error) {
	stream, err := m.open()
	if err != nil {
		return facts, err
	}
	defer stream.Close()
	dir, err := os.MkdirTemp(p.tmpDir(), "")
	if err != nil {
		return facts, err
	}
	defer os.RemoveAll(dir)

	content := sha256.New()
	if facts, err = extract(io.TeeReader(stream, content), filepath.Join(dir, layerFiles)); err != nil {
		return facts, err
	}
	if got := digestOf(content); got != diffID.String() {
		return facts, fmt.Errorf("its content has the digest %s, want %s", got, diffID)
	}
	if got := digestOf(m.hash); got != m.progress.Layer {
		return facts, fmt.Errorf("it has the digest %s, want %s", got, m.progress.Layer)
	}
	text, err := json.Marshal(facts)
	if err != nil {
		return facts, err
	}
	p.watchdog.Stop() // a slow disk is no stalled source
	defer p.watchdog.Reset(stallTimeout)
	if err := cmp.Or(os.WriteFile(filepath.Join(dir, factsFile), text, 0o600), syncFilesystem(dir)); err != nil {
		return facts, err
	}
	if err := os.Rename(dir, p.layerDir(diffID.Hex)); err != nil {
		return facts, err
	}
	m.progress.Total = m.progress.Done
	p.report(m.progress)
	return facts, nil
}

func digestOf(h hash.Hash) string { return "sha256:" + hex.EncodeToString(h.Sum(nil)) }

// syncFilesystem costs far less than an fsync for each of a layer's files.
func syncFilesystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

// A meter counts and hashes a layer's bytes as they come from their source.
type meter struct {
	v1.Layer
	ctx      context.Context
	pull     *pull
	source   io.Reader
	hash     hash.Hash
	progress Progress
	reported time.Time
}

// open returns the layer's tar stream.
func (m *meter) open() (io.ReadCloser, error) {
	if m.pull.src.plain {
		return m.through(m.Uncompressed())
	}
	layer, err := partial.CompressedToLayer(m)
	if err != nil {
		return nil, err
	}
	return layer.Uncompressed()
}

// Compressed lets the library, which tells gzip from zstd, read through the meter.
func (m *meter) Compressed() (io.ReadCloser, error) { return m.through(m.Layer.Compressed()) }

func (m *meter) through(source io.ReadCloser, err error) (io.ReadCloser, error) {
	m.source = source
	return readCloser{m, source}, err
}

func (m *meter) Read(b []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.source.Read(b)
	m.hash.Write(b[:n])
	m.progress.Done += uint64(n)
	if time.Since(m.reported) >= reportInterval && m.progress.Done != m.progress.Total {
		m.pull.watchdog.Reset(stallTimeout)
		m.pull.report(m.progress)
		m.reported = time.Now()
	}
	return n, err
}
