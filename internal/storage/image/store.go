// Package image keeps OCI images as directories that overlayfs can stack.
//
// A layer is unpacked under tmp/ and renamed into layers/ once it is verified
// and on disk. An image exists from the moment that index.json names it.
package image

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warden/warden/internal/fault"
)

// ErrInUse is why an image that has been acquired cannot be removed.
var ErrInUse = errors.New("in use")

// An Image is a stored image.
type Image struct {
	Reference, Digest string
	// Layers are directories with overlay whiteouts, lowest first.
	Layers []string
	Env    []string
	Dir    string
	// Size is that of the unpacked files, counting shared layers in full.
	Size     uint64
	PulledAt time.Time
}

// Listed is an image and how many containers stand on it.
type Listed struct {
	Image
	Users int
}

// A Store is safe for concurrent use. One process at a time may change its directory.
type Store struct {
	dir string

	mu        sync.Mutex // guards the rest, and what is in layers/
	index     *index     // nil until first needed
	users     map[string]int
	pulling   map[string]int           // layers that pulls in progress need
	unpacking map[string]chan struct{} // closed when the attempt on a layer ends
}

// Open returns the store in dir, which the first pull makes.
func Open(dir string) *Store {
	return &Store{dir: dir, users: map[string]int{}, pulling: map[string]int{}, unpacking: map[string]chan struct{}{}}
}

// Sweep clears what an interrupted pull or removal left. No pull may be running.
func (s *Store) Sweep() error {
	if err := s.change(func(*index) error { return nil }); err != nil {
		return err
	}
	return os.RemoveAll(s.tmpDir())
}

// Acquire returns the stored image of that reference, or else pulls it. Its
// layers stay until release is called.
func (s *Store) Acquire(ctx context.Context, ref string) (img Image, release func(), err error) {
	src, err := parseReference(ref)
	if err != nil {
		return Image{}, nil, err
	}
	stored := false
	err = s.view(func(x *index) {
		var n name
		if n, stored = x.Names[src.key]; stored {
			img = s.image(x, n)
			s.users[n.Digest]++
		}
	})
	if err == nil && !stored {
		img, err = s.pull(ctx, src, nil)
	}
	if err != nil {
		return Image{}, nil, err
	}
	return img, s.releaser(img.Digest), nil
}

// Retain is Acquire for a container that a restarted server takes up. It works
// after the reference has moved on to another image. Retain for every
// container before releasing for any.
func (s *Store) Retain(digest string) (img Image, release func(), err error) {
	stored := false
	err = s.view(func(x *index) {
		if _, stored = x.Images[digest]; stored {
			img = s.image(x, x.namesOf(digest)[0])
			s.users[digest]++
		}
	})
	if err == nil && !stored {
		err = fmt.Errorf("image %s not found", digest)
	}
	if err != nil {
		return Image{}, nil, err
	}
	return img, s.releaser(digest), nil
}

func (s *Store) releaser(digest string) func() {
	return sync.OnceFunc(func() {
		s.mu.Lock()
		s.users[digest]--
		unneeded := s.users[digest] == 0 && !s.index.named(digest)
		s.mu.Unlock()
		if unneeded {
			// If this fails the image stays listed, and can be removed by hand.
			_ = s.change(func(x *index) error { s.dropIfUnneeded(x, digest); return nil })
		}
	})
}

// List returns the images in order of reference. One whose reference has moved
// on is listed under its digest while containers use it.
func (s *Store) List() (list []Listed, err error) {
	err = s.view(func(x *index) {
		for digest := range x.Images {
			for _, n := range x.namesOf(digest) {
				list = append(list, Listed{s.image(x, n), s.users[digest]})
			}
		}
	})
	slices.SortFunc(list, func(a, b Listed) int { return strings.Compare(a.Reference, b.Reference) })
	return list, err
}

// Remove forgets a reference, or all references to a digest, and deletes the
// layers that nothing else needs.
func (s *Store) Remove(ref string) error {
	return s.change(func(x *index) error {
		digest, key := ref, ""
		if _, isDigest := x.Images[ref]; !isDigest {
			src, err := parseReference(ref)
			if err != nil {
				return err
			}
			digest, key = x.Names[src.key].Digest, src.key
		}
		if digest == "" {
			return fault.New(fmt.Sprintf("image %q not found", ref), `"wardenctl image list" shows the stored images`)
		}
		if s.users[digest] > 0 {
			return fault.Advise(fmt.Errorf("image %q is %w", ref, ErrInUse), "destroy the containers that stand on it first")
		}
		maps.DeleteFunc(x.Names, func(k string, n name) bool { return k == key || key == "" && n.Digest == digest })
		s.dropIfUnneeded(x, digest)
		return nil
	})
}

func (s *Store) dropIfUnneeded(x *index, digest string) {
	if s.users[digest] == 0 && !x.named(digest) {
		delete(x.Images, digest)
	}
}

func (s *Store) image(x *index, n name) Image {
	r := x.Images[n.Digest]
	img := Image{Reference: n.Reference, Digest: n.Digest, Env: r.Env, Dir: r.Dir, Size: r.Size, PulledAt: n.PulledAt}
	for _, id := range r.Layers {
		img.Layers = append(img.Layers, filepath.Join(s.layerDir(id), layerFiles))
	}
	return img
}

func (s *Store) view(look func(*index)) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index == nil {
		if s.index, err = readIndex(s.dir); err != nil {
			return err
		}
	}
	look(s.index)
	return nil
}

// change edits a copy of the index under the lock, stores it, and deletes the
// layers that are no longer needed.
func (s *Store) change(edit func(*index) error) error {
	var trash []string
	var changeErr error
	err := s.view(func(old *index) {
		x := old.clone()
		if changeErr = edit(x); changeErr == nil && !x.equal(old) {
			changeErr = x.write(s.dir)
		}
		if changeErr == nil {
			s.index = x
			trash, changeErr = s.discardLayers()
		}
	})
	for _, dir := range trash { // slow, so outside the lock
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return errors.Join(err, changeErr)
}

// discardLayers moves unneeded layers under tmp/, so that none is ever seen half deleted.
func (s *Store) discardLayers() (trash []string, err error) {
	needed := maps.Clone(s.pulling)
	for _, r := range s.index.Images {
		for _, id := range r.Layers {
			needed[id]++
		}
	}
	stored, _ := os.ReadDir(filepath.Join(s.dir, "layers"))
	for _, entry := range stored {
		if needed[entry.Name()] > 0 {
			continue
		}
		dir := filepath.Join(s.tmpDir(), rand.Text())
		if err := errors.Join(s.makeDirs(), os.Rename(s.layerDir(entry.Name()), dir)); err != nil {
			return trash, err
		}
		trash = append(trash, dir)
	}
	return trash, nil
}

func (s *Store) layerDir(id string) string { return filepath.Join(s.dir, "layers", id) }

func (s *Store) tmpDir() string { return filepath.Join(s.dir, "tmp") }

// makeDirs keeps the host's users away from images' setuid programs.
func (s *Store) makeDirs() error {
	return errors.Join(os.MkdirAll(s.tmpDir(), 0o700), os.MkdirAll(filepath.Join(s.dir, "layers"), 0o700))
}
