package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
)

const (
	maxLayers      = 256
	parallelLayers = 3
	// stallTimeout ends a pull whose source has gone quiet.
	stallTimeout = 2 * time.Minute
)

// Progress says how much of a layer has arrived. Total is 0 while it is unknown.
type Progress struct {
	Layer       string
	Done, Total uint64
	// Cached says that the store had the layer already.
	Cached bool
}

// Pull stores the image that ref names now. Progress may be nil; it is called
// by one goroutine at a time.
func (s *Store) Pull(ctx context.Context, ref string, progress func(Progress)) (Image, error) {
	src, err := parseReference(ref)
	if err != nil {
		return Image{}, err
	}
	img, err := s.pull(ctx, src, progress)
	if err == nil {
		s.releaser(img.Digest)()
	}
	return img, err
}

// A pull is one attempt to fetch an image.
type pull struct {
	*Store
	src      source
	watchdog *time.Timer
	report   func(Progress)
}

// pull returns the image with one user added.
func (s *Store) pull(ctx context.Context, src source, progress func(Progress)) (Image, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var reporting sync.Mutex
	p := &pull{Store: s, src: src, report: func(update Progress) {
		if progress != nil {
			reporting.Lock()
			defer reporting.Unlock()
			progress(update)
		}
	}}
	p.watchdog = time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("nothing arrived for %s", stallTimeout)) })
	defer p.watchdog.Stop()

	img, err := p.run(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", src.reference, err)
	}
	return img, nil
}

func (p *pull) run(ctx context.Context) (Image, error) {
	remote, err := p.src.open(ctx)
	if err != nil {
		return Image{}, err
	}
	digest, config, err := p.describe(remote)
	if err != nil {
		return Image{}, err
	}
	layers, err := remote.Layers()
	if err != nil {
		return Image{}, err
	}
	diffIDs := config.RootFS.DiffIDs
	if len(layers) != len(diffIDs) {
		return Image{}, fmt.Errorf("the manifest has %d layers and the configuration %d", len(layers), len(diffIDs))
	}
	if err := p.makeDirs(); err != nil {
		return Image{}, err
	}

	defer p.hold(diffIDs)()
	facts := make([]layerFacts, len(layers))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i, layer := range layers {
		group.Go(func() (err error) {
			if facts[i], err = p.ensureLayer(groupCtx, layer, diffIDs[i]); err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return Image{}, err
	}
	r := record{Env: config.Config.Env, Dir: config.Config.WorkingDir, PulledAt: time.Now()}
	r.Layers, r.Size = stack(diffIDs, facts)
	return p.commit(digest.String(), r)
}

// describe returns the image's digest and its checked configuration.
func (p *pull) describe(img v1.Image) (v1.Hash, *v1.ConfigFile, error) {
	digest, err := img.ConfigName()
	if err == nil && !p.src.plain {
		var manifest *v1.Manifest
		if manifest, err = img.Manifest(); err == nil {
			err = verify("the configuration", img.RawConfigFile, manifest.Config.Digest)
		}
		if err == nil {
			digest, err = img.Digest()
		}
	}
	if err != nil {
		return digest, nil, err
	}
	config, err := img.ConfigFile()
	if err != nil {
		return digest, nil, err
	}
	switch host, layers := hostPlatform(), config.RootFS.DiffIDs; {
	case config.OS != "" && config.OS != host.OS, config.Architecture != "" && config.Architecture != host.Architecture:
		err = fmt.Errorf("the image is for %.40q and this host is %s", config.OS+"/"+config.Architecture, host)
	case len(layers) == 0 || len(layers) > maxLayers:
		err = fmt.Errorf("the image has %d layers, want 1 to %d", len(layers), maxLayers)
	case slices.ContainsFunc(layers, func(h v1.Hash) bool { return h.Algorithm != "sha256" }):
		err = errors.New("the image has a layer whose digest is not SHA-256")
	}
	return digest, config, err
}

func verify(what string, read func() ([]byte, error), want v1.Hash) error {
	content, err := read()
	if err != nil {
		return err
	}
	got, _, err := v1.SHA256(bytes.NewReader(content))
	if err == nil && got != want {
		err = fmt.Errorf("%s has the digest %s, want %s", what, got, want)
	}
	return err
}

// hold keeps layers from being discarded until the returned function is called.
func (p *pull) hold(layers []v1.Hash) func() {
	add := func(n int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, layer := range layers {
			if p.pulling[layer.Hex] += n; p.pulling[layer.Hex] == 0 {
				delete(p.pulling, layer.Hex)
			}
		}
	}
	add(1)
	return func() {
		add(-1)
		_ = p.change(func(*index) error { return nil }) // what it misses, the next change discards
	}
}

// stack returns the layers to mount. Overlayfs refuses a directory twice, and
// ignores the opaque mark on a layer's root, so both are settled here.
func stack(diffIDs []v1.Hash, facts []layerFacts) (layers []string, size uint64) {
	for i, id := range slices.Backward(diffIDs) {
		if !slices.Contains(layers, id.Hex) {
			layers = append(layers, id.Hex)
			size += facts[i].Size
		}
		if facts[i].Opaque {
			break
		}
	}
	slices.Reverse(layers)
	return layers, size
}

func (p *pull) commit(digest string, r record) (img Image, err error) {
	counted := false
	err = p.change(func(x *index) error {
		if _, stored := x.Images[digest]; !stored {
			x.Images[digest] = r
		}
		previous, n := x.Names[p.src.key], name{p.src.reference, digest, r.PulledAt}
		x.Names[p.src.key] = n
		p.users[digest]++
		p.dropIfUnneeded(x, previous.Digest)
		img, counted = p.image(x, n), true
		return nil
	})
	if err != nil && counted {
		p.releaser(digest)()
	}
	return img, err
}
