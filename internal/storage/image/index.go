package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
)

const indexFile = "index.json"

type index struct {
	// Names is keyed by the reference in full, so that its short forms agree.
	Names map[string]name `json:"names"`
	// Images is keyed by digest.
	Images map[string]record `json:"images"`
}

type name struct {
	// Reference is as the last pull spelt it.
	Reference string    `json:"reference"`
	Digest    string    `json:"digest"`
	PulledAt  time.Time `json:"pulled_at"`
}

type record struct {
	// Layers holds the ids of the layers, lowest first.
	Layers []string `json:"layers"`
	// Config is nil if the first release wrote the record. Env and Dir repeat
	// the part of it that that release reads.
	Config *Config  `json:"config,omitempty"`
	Env    []string `json:"env"`
	Dir    string   `json:"dir"`
	Size   uint64   `json:"size"`
	// PulledAt is when it was first stored.
	PulledAt time.Time `json:"pulled_at"`
	// Commit is nil for an image that was pulled.
	Commit *commitRecord `json:"commit,omitempty"`
}

// replacedSuffix follows a digest in the key of the record that a later pull
// replaced. The record stays while containers use its layers. It is among the
// others because the first release deletes any layer that they do not name.
const replacedSuffix = " (replaced)"

func readIndex(dir string) (*index, error) {
	var x index
	path := filepath.Join(dir, indexFile)
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &x)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Advise(fmt.Errorf("read %s: %w", path, err), "destroy the containers that use images, delete that directory, and pull again")
	}
	x.Names = maps.Collect(maps.All(x.Names)) // never nil
	x.Images = maps.Collect(maps.All(x.Images))
	maps.DeleteFunc(x.Names, func(_ string, n name) bool { return len(x.Images[n.Digest].Layers) == 0 })
	return &x, nil
}

func (x *index) clone() *index { return &index{maps.Clone(x.Names), maps.Clone(x.Images)} }

// put records an image, unless the index has it as it is.
func (x *index) put(digest string, r record) {
	switch old, stored := x.Images[digest]; {
	case stored && !slices.Equal(old.Layers, r.Layers):
		x.Images[digest+replacedSuffix] = old
	case old.Config != nil:
		return
	}
	x.Images[digest] = r
}

// layers returns the ids of all the layers that the index names.
func (x *index) layers() map[string]bool {
	ids := map[string]bool{}
	for _, r := range x.Images {
		for _, id := range r.Layers {
			ids[id] = true
		}
	}
	return ids
}

func (x *index) digests() []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(x.Images)), func(key string) bool { return strings.HasSuffix(key, replacedSuffix) })
}

// find returns the image that a reference or a digest names. A digest has no key.
func (x *index) find(text string) (digest, key string, err error) {
	digest = x.expand(text)
	if !strings.HasPrefix(text, "sha256:") {
		ref, err := parseReference(text)
		if err != nil {
			return "", "", err
		}
		digest, key = x.Names[ref.key].Digest, ref.key
	}
	if digest == "" {
		return "", "", errNoImage(text)
	}
	return digest, key, nil
}

// expand returns the one digest that begins with short, or "". Short needs at
// least the 12 digits that "wardenctl image list" shows.
func (x *index) expand(short string) string {
	matches := slices.DeleteFunc(x.digests(), func(digest string) bool { return !strings.HasPrefix(digest, short) })
	if len(short) < len("sha256:")+12 || len(matches) != 1 {
		return ""
	}
	return matches[0]
}

func (x *index) named(digest string) bool {
	for _, n := range x.Names {
		if n.Digest == digest {
			return true
		}
	}
	return false
}

// namesOf returns at least one name: the digest itself, if there is no other.
func (x *index) namesOf(digest string) []name {
	names := slices.DeleteFunc(slices.Collect(maps.Values(x.Names)), func(n name) bool { return n.Digest != digest })
	if len(names) == 0 {
		return []name{{digest, digest, x.Images[digest].PulledAt}}
	}
	slices.SortFunc(names, func(a, b name) int { return strings.Compare(a.Reference, b.Reference) })
	return names
}

// write replaces the index. The layers that it names must be durable already.
func (x *index) write(dir string) error {
	text, err := json.Marshal(x)
	if err == nil {
		err = atomicfile.Write(filepath.Join(dir, indexFile), append(text, '\n'), atomicfile.SyncAll)
	}
	if err != nil {
		return fmt.Errorf("store the image index: %w", err)
	}
	return nil
}
