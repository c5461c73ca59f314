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
	// Layers holds the hex of each uncompressed layer's SHA-256, lowest first.
	Layers []string `json:"layers"`
	Env    []string `json:"env"`
	Dir    string   `json:"dir"`
	Size   uint64   `json:"size"`
	// PulledAt is when it was first stored.
	PulledAt time.Time `json:"pulled_at"`
}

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

// equal needs no look into records: a digest fixes its own.
func (x *index) equal(other *index) bool {
	return maps.Equal(x.Names, other.Names) && maps.EqualFunc(x.Images, other.Images, func(record, record) bool { return true })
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

// write replaces the index, after making the layers that it names durable.
func (x *index) write(dir string) error {
	text, err := json.Marshal(x)
	if err != nil {
		return err
	}
	if err = atomicfile.SyncPath(filepath.Join(dir, "layers")); err == nil {
		err = atomicfile.Write(filepath.Join(dir, indexFile), append(text, '\n'), atomicfile.SyncAll)
	}
	if err != nil {
		return fmt.Errorf("store the image index: %w", err)
	}
	return nil
}
