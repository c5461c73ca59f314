package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/rootfs"
)

const maxLocalName = 255

var localName = regexp.MustCompile(`^[a-z0-9]+(([._-]+|/)[a-z0-9]+)*(:\w[\w.-]*)?$`)

// LocalReference checks the name of a commit, with or without "local:", and
// returns the one spelling under which it is stored and listed.
func LocalReference(name string) (string, error) {
	name, whose := owner.Cut(strings.TrimPrefix(name, feature.CommitScheme))
	if len(name) > maxLocalName || !localName.MatchString(name) {
		return "", invalid.New(fmt.Sprintf("%.200q is not a name for a commit", name),
			fmt.Sprintf(`a name is lower-case letters and digits, joined by ".", "_", "-" or "/", with an optional ":TAG", in at most %d bytes`, maxLocalName))
	}
	return whose.Qualify(feature.CommitScheme + strings.TrimSuffix(name, ":latest")), nil
}

// A commitRecord is what a commit has beyond a pulled image.
type commitRecord struct {
	// OnBuiltin and Directory name the part of the host that lies beneath the layers, if any.
	OnBuiltin bool   `json:"on_builtin,omitzero"`
	Directory string `json:"directory,omitzero"`
	// Size is that of the topmost layer.
	Size   uint64        `json:"size"`
	Labels []depot.Label `json:"labels,omitempty"`
}

// A Commit describes an image that is a container's rootfs and one layer more.
type Commit struct {
	Name string
	// Rootfs is the container's, and Base the acquired image that it comes from, if any.
	Rootfs rootfs.Source
	Base   Image
	// Config is nil to keep that of Base.
	Config *Config
	Labels []depot.Label
}

// Commit stores an image, in the place of any other of its name. Fill gets an
// empty directory to mount an overlay of c.Rootfs with, and returns the size of
// what it left in the upper directory.
//
// Nothing is hashed, so the image's digest is random.
func (s *Store) Commit(ctx context.Context, c Commit, fill func(volume string) (size uint64, err error)) (Image, error) {
	key, err := LocalReference(c.Name)
	if err != nil {
		return Image{}, err
	}
	if len(c.Rootfs.Layers) >= rootfs.MaxLayers {
		return Image{}, fault.Exhausted.Of(fault.Image).New(fmt.Sprintf("the container's image has %d layers, which is the limit", len(c.Rootfs.Layers)),
			"every commit adds one: start again from an earlier image")
	}
	if err := s.makeDirs(); err != nil {
		return Image{}, err
	}
	filesystem, err := os.Open(s.dir) // Syncfs reports the write errors that come after this.
	if err != nil {
		return Image{}, err
	}
	defer filesystem.Close()

	var random [32]byte
	_, _ = rand.Read(random[:]) // never fails
	id := hex.EncodeToString(random[:])
	defer s.hold([]string{id})()
	size, err := s.fillLayer(id, owner.Of(key), fill)
	if err != nil {
		return Image{}, err
	}
	if err := s.syncCommit(ctx, filesystem, id); err != nil {
		return Image{}, fmt.Errorf("sync the layer: %w", err)
	}
	img, err := s.register(reference{text: key, key: key}, "sha256:"+id, c.record(id, size))
	if err == nil {
		s.releaser(img)()
	}
	return img, err
}

func (s *Store) fillLayer(id string, whose owner.Owner, fill func(volume string) (uint64, error)) (size uint64, err error) {
	charge := s.quotas.Open(whose)
	defer func() {
		if err != nil {
			charge.Release()
		} else if charge != nil {
			s.keepCharge(id, charge)
		}
	}()
	if err := charge.Raise(promised(0)); err != nil {
		return 0, err
	}
	volume, err := os.MkdirTemp(s.tmpDir(), "")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(volume)
	if size, err = fill(volume); err != nil {
		return 0, err
	}
	if err := charge.Raise(promised(size)); err != nil {
		return 0, err
	}
	facts, err := json.Marshal(layerFacts{Size: size, Owner: whose})
	if err != nil {
		return 0, err
	}
	// A layer that is not whole is in no record, and so is deleted.
	return size, cmp.Or(os.Mkdir(s.layerDir(id), 0o700),
		os.WriteFile(filepath.Join(s.layerDir(id), factsFile), facts, 0o600), os.Rename(rootfs.UpperDir(volume), s.layerFiles(id)))
}

func (c Commit) record(layer string, size uint64) record {
	r := c.Base.record
	own := &commitRecord{OnBuiltin: c.Rootfs.HasBuiltin(), Size: size, Labels: c.Labels}
	if len(c.Rootfs.Layers) > len(r.Layers) {
		own.Directory = c.Rootfs.Layers[0]
	}
	if c.Base.Digest == "" {
		r.Config = &Config{}
	}
	if c.Config != nil {
		r.Config, r.Env, r.Dir = c.Config, c.Config.Env, c.Config.WorkingDir
	}
	r.Layers, r.Size, r.PulledAt, r.Commit = append(slices.Clip(r.Layers), layer), r.Size+size, time.Now(), own
	return r
}
