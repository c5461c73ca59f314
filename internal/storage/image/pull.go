package image

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/rootfs"
)

// parallelLayers is how many layers are downloaded at once. They are unpacked in order.
const parallelLayers = 3

// Pull stores the image that the reference names now. Progress may be nil; it
// is called by one goroutine at a time.
func (s *Store) Pull(ctx context.Context, text string, progress func(Progress)) (Image, error) {
	ref, err := parseReference(text)
	if err != nil {
		return Image{}, err
	}
	if ref.isLocal() {
		return Image{}, invalid.New(fmt.Sprintf("%s is a commit, and has no source to pull from", ref.text), `"wardenctl commit" makes it`)
	}
	img, err := s.pull(ctx, ref, progress)
	if err == nil {
		s.releaser(img)()
	}
	return img, err
}

// A pull is one attempt to fetch an image.
type pull struct {
	*Store
	ref    reference
	report func(Progress)
}

// pull returns the image with one user added.
func (s *Store) pull(ctx context.Context, ref reference, progress func(Progress)) (Image, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var reporting sync.Mutex
	p := &pull{Store: s, ref: ref, report: func(update Progress) {
		if progress != nil {
			reporting.Lock()
			defer reporting.Unlock()
			progress(update)
		}
	}}
	img, err := p.run(ctx)
	if err != nil && ctx.Err() != nil {
		if err = context.Cause(ctx); fault.ClassOf(err).Kind == fault.Internal {
			err = unavailable.Wrap(err)
		}
	}
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", ref.text, err)
	}
	return img, nil
}

func (p *pull) run(ctx context.Context) (Image, error) {
	if err := p.makeDirs(); err != nil {
		return Image{}, err
	}
	// Syncfs reports the write errors that came after its descriptor was opened.
	filesystem, err := os.Open(p.dir)
	if err != nil {
		return Image{}, err
	}
	defer filesystem.Close()

	source, err := p.ref.open(ctx, p)
	if err != nil {
		return Image{}, blameImage(err)
	}
	config, err := source.parseConfig()
	if err != nil {
		return Image{}, blameImage(err)
	}
	layers := chain(source.layers, config.RootFS.DiffIDs)
	r := record{Config: config.config(), Env: config.Config.Env, Dir: config.Config.WorkingDir}
	for _, l := range layers {
		r.Layers = append(r.Layers, l.id)
	}
	defer p.hold(r.Layers)()
	if err := p.ensureLayers(ctx, layers); err != nil {
		return Image{}, err
	}
	for _, l := range layers {
		r.Size += l.facts.Size
	}
	if err := p.syncLayers(ctx, filesystem, r.Layers); err != nil {
		return Image{}, fmt.Errorf("sync the layers: %w", err)
	}
	r.PulledAt = time.Now()
	return p.register(p.ref, source.digest.String(), r)
}

// parseConfig returns the image's configuration, if this host can run it.
func (c *contents) parseConfig() (*configFile, error) {
	var config configFile
	if err := json.Unmarshal(c.config, &config); err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	switch host, diffIDs := hostPlatform(), config.RootFS.DiffIDs; {
	case host.rank(&config.Platform) == 0:
		return nil, unsupported.Errorf("the image is for %.40q and this host is %s", config.String(), host)
	case len(diffIDs) == 0 || len(diffIDs) > rootfs.MaxLayers:
		return nil, fmt.Errorf("the image has %d layers, want 1 to %d", len(diffIDs), rootfs.MaxLayers)
	case len(diffIDs) != len(c.layers):
		return nil, fmt.Errorf("the manifest has %d layers and the configuration %d", len(c.layers), len(diffIDs))
	case slices.ContainsFunc(diffIDs, func(h v1.Hash) bool { return h.Algorithm != "sha256" }):
		return nil, unsupported.Errorf("the image has a layer whose digest is not SHA-256")
	}
	return &config, nil
}

// ensureLayers cannot deadlock, in one pull or between several: a layer waits
// only for itself in another pull and for those beneath it, which started first.
func (p *pull) ensureLayers(ctx context.Context, layers []*layer) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i, l := range layers {
		group.Go(func() error {
			err := groupCtx.Err()
			if err == nil {
				err = p.ensureLayer(groupCtx, l)
			}
			if err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
			}
			return nil
		})
	}
	return group.Wait()
}
