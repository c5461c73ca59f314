// Package image keeps OCI images and commits as directories that overlayfs can stack.
//
// A layer is unpacked under tmp/, through an overlay of the layers beneath it,
// and renamed into layers/ once it is verified. An image exists from the moment
// that index.json names it, which is after its layers are on disk.
package image

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
)

// An Image is a stored image.
type Image struct {
	Reference, Digest string
	// Layers are directories with overlay whiteouts, lowest first.
	Layers []string
	// Config may hold only Env and WorkingDir. See CheckConfig.
	Config
	// Size is that of the unpacked files, counting shared layers in full.
	Size     uint64
	PulledAt time.Time

	// OnBuiltin means that the built-in rootfs lies beneath Layers.
	OnBuiltin bool
	// OwnSize is the part of Size that a commit added to its container's rootfs.
	OwnSize uint64
	// Labels are those that a commit was given.
	Labels []depot.Label

	record        record
	version       version
	partialConfig bool
}

// CheckConfig fails if the image was stored by the first release, which kept
// only Env and WorkingDir. Call it before relying on the rest of Config.
func (i Image) CheckConfig() error {
	if !i.partialConfig {
		return nil
	}
	return wrongState.New(fmt.Sprintf("image %q was stored by an older release, without its entrypoint and command", i.Reference),
		`pull it again with "wardenctl image pull"`)
}

// A version is one unpacking of an image. Pulling an image again makes a second
// if the rules of unpacking have changed.
type version struct{ digest, topLayer string }

func versionOf(digest string, r record) version {
	if len(r.Layers) == 0 {
		return version{}
	}
	return version{digest, r.Layers[len(r.Layers)-1]}
}

// A Store is safe for concurrent use. One process at a time may change its directory.
type Store struct {
	dir      string
	patience patience

	mu        sync.Mutex // guards the rest, and what is in layers/
	index     *index     // nil until first needed
	users     map[version]int
	pulling   map[string]int           // layers that pulls in progress need
	unpacking map[string]chan struct{} // closed when the attempt on a layer ends
	quotas    *quota.Ledger
	charges   map[string]*quota.Charge // by layer
}

// Open returns the store in dir, which the first pull makes.
func Open(dir string) *Store {
	return &Store{
		dir: dir, patience: defaultPatience,
		users: map[version]int{}, pulling: map[string]int{}, unpacking: map[string]chan struct{}{},
		charges: map[string]*quota.Charge{},
	}
}

// Sweep clears what an interrupted pull or removal left. It must run before the
// first pull, which would otherwise trust a layer that a power cut has damaged.
func (s *Store) Sweep() error {
	if err := s.change(func(*index) error { return nil }); err != nil {
		return err
	}
	return os.RemoveAll(s.tmpDir())
}

// Acquire returns the stored image of that reference, or else pulls it. Its
// layers stay until release is called.
func (s *Store) Acquire(ctx context.Context, text string) (img Image, release func(), err error) {
	ref, err := parseReference(text)
	if err != nil {
		return Image{}, nil, err
	}
	stored := false
	err = s.view(func(x *index) {
		var n name
		if n, stored = x.Names[ref.key]; stored {
			img = s.image(n, x.Images[n.Digest])
			s.users[img.version]++
		}
	})
	if err == nil && !stored && ref.isLocal() {
		err = errNoImage(text)
	} else if err == nil && !stored {
		img, err = s.pull(ctx, ref, nil)
	}
	if err != nil {
		return Image{}, nil, err
	}
	return img, s.releaser(img), nil
}

// Retain is Acquire for the digest and layers that a container has recorded. It
// works after the reference has moved on, or the image was unpacked again. After
// a restart, Retain for every container before releasing for any.
func (s *Store) Retain(digest string, layers []string) (img Image, release func(), err error) {
	stored := false
	err = s.view(func(x *index) {
		var r record
		if r, stored = x.Images[digest]; !stored {
			return
		}
		if replaced, ok := x.Images[digest+replacedSuffix]; ok && slices.EqualFunc(replaced.Layers, layers, isLayerDir) {
			r.Layers, r.Size = replaced.Layers, replaced.Size
		}
		img = s.image(x.namesOf(digest)[0], r)
		s.users[img.version]++
	})
	if err == nil && !stored {
		err = notFound.Errorf("image %s not found", digest)
	}
	if err != nil {
		return Image{}, nil, err
	}
	return img, s.releaser(img), nil
}

// isLayerDir ignores the path of the depot, which may have been renamed.
func isLayerDir(id, dir string) bool { return filepath.Base(filepath.Dir(dir)) == id }

func (s *Store) releaser(img Image) func() {
	return sync.OnceFunc(func() {
		s.mu.Lock()
		s.users[img.version]--
		_, replaced := s.index.Images[img.Digest+replacedSuffix]
		mayGo := s.users[img.version] == 0 && (replaced || !s.index.named(img.Digest))
		s.mu.Unlock()
		if mayGo {
			// If this fails the image stays listed, and can be removed by hand.
			_ = s.change(func(x *index) error { s.dropIfUnneeded(x, img.Digest); return nil })
		}
	})
}

// List returns the images in order of reference. One whose reference has moved
// on is listed under its digest while containers use it.
func (s *Store) List() (list []Image, err error) {
	err = s.view(func(x *index) {
		for _, digest := range x.digests() {
			for _, n := range x.namesOf(digest) {
				list = append(list, s.image(n, x.Images[digest]))
			}
		}
	})
	slices.SortFunc(list, func(a, b Image) int { return strings.Compare(a.Reference, b.Reference) })
	return list, err
}

// Remove forgets a reference, or all references to a digest, and deletes the
// layers that nothing else needs.
func (s *Store) Remove(text string) error {
	return s.change(func(x *index) error {
		digest, key, err := x.find(text)
		if err != nil {
			return err
		}
		if s.inUse(x, digest) {
			return fault.Advise(wrongState.Errorf("image %q is %w", text, ErrInUse), "destroy the containers that use it first")
		}
		maps.DeleteFunc(x.Names, func(k string, n name) bool { return k == key || key == "" && n.Digest == digest })
		s.dropIfUnneeded(x, digest)
		return nil
	})
}

func (s *Store) inUse(x *index, digest string) bool {
	return s.users[versionOf(digest, x.Images[digest])] > 0 || s.users[versionOf(digest, x.Images[digest+replacedSuffix])] > 0
}

func (s *Store) dropIfUnneeded(x *index, digest string) {
	if s.users[versionOf(digest, x.Images[digest+replacedSuffix])] == 0 {
		delete(x.Images, digest+replacedSuffix)
	}
	if !s.inUse(x, digest) && !x.named(digest) {
		delete(x.Images, digest)
	}
}

func (s *Store) image(n name, r record) Image {
	img := Image{
		Reference: n.Reference, Digest: n.Digest, Config: Config{Env: r.Env, WorkingDir: r.Dir}, Size: r.Size, PulledAt: n.PulledAt,
		record: r, version: versionOf(n.Digest, r), partialConfig: r.Config == nil,
	}
	if r.Config != nil {
		img.Config = *r.Config
	}
	if c := r.Commit; c != nil {
		img.OnBuiltin, img.OwnSize, img.Labels = c.OnBuiltin, c.Size, c.Labels
		if c.Directory != "" {
			img.Layers = []string{c.Directory}
		}
	}
	for _, id := range r.Layers {
		img.Layers = append(img.Layers, s.layerFiles(id))
	}
	return img
}
