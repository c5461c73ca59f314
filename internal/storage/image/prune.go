package image

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// Pruned is the result of [Store.Prune].
type Pruned struct {
	// References are those that were removed, sorted.
	References []string
	// Freed is the size of the layers that were deleted.
	Freed uint64
	// KeptCommits counts the unused commits that were spared.
	KeptCommits int
}

// Prune removes the images that nothing uses, except the one that keep names.
// Commits cannot be pulled again, so they go only if asked.
func (s *Store) Prune(commits bool, keep string) (p Pruned, err error) {
	err = s.change(func(x *index) error {
		kept, _, _ := x.find(keep)
		before := x.layers()
		for _, digest := range x.digests() {
			switch {
			case digest == kept || s.inUse(x, digest):
			case x.Images[digest].Commit != nil && !commits && x.named(digest):
				p.KeptCommits++
			default:
				for _, n := range x.namesOf(digest) {
					p.References = append(p.References, n.Reference)
				}
				maps.DeleteFunc(x.Names, func(_ string, n name) bool { return n.Digest == digest })
				s.dropIfUnneeded(x, digest)
			}
		}
		after := x.layers()
		for id := range before {
			if !after[id] {
				p.Freed += s.factsOf(id).Size
			}
		}
		return nil
	})
	slices.Sort(p.References)
	return p, err
}

// factsOf returns zero for a layer that is damaged.
func (s *Store) factsOf(id string) (facts layerFacts) {
	text, _ := os.ReadFile(filepath.Join(s.layerDir(id), factsFile))
	_ = json.Unmarshal(text, &facts)
	return facts
}
