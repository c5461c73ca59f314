// Package compat decides whether a program may read or write data, from the
// features that the program supports and those that the data uses. The scheme
// is that of Ceph's monitors.
package compat

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An ID identifies a feature for good. It lies between 1 and [MaxID].
type ID uint32

// MaxID is the highest id, so that a class fits a 64-bit mask.
const MaxID ID = 63

// Features maps ids to names. Only ids are compared; names let a program
// report a feature that it has never heard of. Nil is the empty set.
type Features map[ID]string

// Has reports whether id is in f.
func (f Features) Has(id ID) bool {
	_, ok := f[id]
	return ok
}

// HasAll reports whether f is a superset of other.
func (f Features) HasAll(other Features) bool { return len(other.Minus(f)) == 0 }

// IDs returns f's ids in ascending order.
func (f Features) IDs() []ID { return slices.Sorted(maps.Keys(f)) }

// Minus returns the features of f that other lacks.
func (f Features) Minus(other Features) Features {
	rest := Features{}
	for id, name := range f {
		if !other.Has(id) {
			rest[id] = name
		}
	}
	return rest
}

// Intersect returns the features of f that other has too.
func (f Features) Intersect(other Features) Features { return f.Minus(f.Minus(other)) }

// Union returns the features of both. Where they name an id differently, f wins.
func (f Features) Union(other Features) Features {
	all := Features{}
	maps.Copy(all, other)
	maps.Copy(all, f)
	return all
}

// Validate reports an id out of range or a missing name.
func (f Features) Validate() error {
	for _, id := range f.IDs() {
		if id < 1 || id > MaxID {
			return fmt.Errorf("feature %q has id %d, want 1 to %d", f[id], id, MaxID)
		}
		if f[id] == "" {
			return fmt.Errorf("feature %d has no name", id)
		}
	}
	return nil
}

// String lists the features as in `"base" (1), "labels" (9)`. Names are quoted
// because they may come from a peer.
func (f Features) String() string {
	var names []string
	for _, id := range f.IDs() {
		names = append(names, fmt.Sprintf("%q (%d)", f[id], id))
	}
	return strings.Join(names, ", ")
}

// A Set sorts features by what a program that lacks one may still do.
type Set struct {
	// Compat features can be ignored.
	Compat Features `json:"compat"`
	// ROCompat features are needed to write.
	ROCompat Features `json:"ro_compat"`
	// Incompat features are needed to read.
	Incompat Features `json:"incompat"`
}

// CanRead reports whether software with the set s may read data.
func (s Set) CanRead(data Set) bool { return s.Incompat.HasAll(data.Incompat) }

// CanWrite reports whether software with the set s may change data.
func (s Set) CanWrite(data Set) bool { return s.CanRead(data) && s.ROCompat.HasAll(data.ROCompat) }

// Unsupported returns the features of data that s lacks, under data's names.
func (s Set) Unsupported(data Set) Set {
	return Set{data.Compat.Minus(s.Compat), data.ROCompat.Minus(s.ROCompat), data.Incompat.Minus(s.Incompat)}
}

// IsEmpty reports whether s has no feature in any class.
func (s Set) IsEmpty() bool { return len(s.Compat)+len(s.ROCompat)+len(s.Incompat) == 0 }

// Merge returns the union of both sets and whether other added anything to s.
func (s Set) Merge(other Set) (merged Set, added bool) {
	merged = Set{s.Compat.Union(other.Compat), s.ROCompat.Union(other.ROCompat), s.Incompat.Union(other.Incompat)}
	return merged, !s.Unsupported(other).IsEmpty()
}

// Compare returns 0 if the sets are equal, 1 if s is a strict superset of
// other, and -1 otherwise. It is not an ordering: two sets can each be -1.
func (s Set) Compare(other Set) int {
	switch {
	case !s.Unsupported(other).IsEmpty():
		return -1
	case other.Unsupported(s).IsEmpty():
		return 0
	default:
		return 1
	}
}

// Validate reports an id out of range or a missing name in any class.
func (s Set) Validate() error {
	for _, class := range []Features{s.Compat, s.ROCompat, s.Incompat} {
		if err := class.Validate(); err != nil {
			return err
		}
	}
	return nil
}
