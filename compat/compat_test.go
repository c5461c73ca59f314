package compat_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/compat"
)

func named(prefix string, ids ...compat.ID) compat.Features {
	features := compat.Features{}
	for _, id := range ids {
		features[id] = fmt.Sprint(prefix, id)
	}
	return features
}

// sets draws from few ids, so that subsets and equal sets come up often.
func sets(prefix string) *rapid.Generator[compat.Set] {
	return rapid.Custom(func(t *rapid.T) compat.Set {
		class := func() compat.Features {
			return named(prefix, rapid.SliceOfN(rapid.SampledFrom([]compat.ID{1, 32, 63}), 0, 4).Draw(t, "ids")...)
		}
		return compat.Set{Compat: class(), ROCompat: class(), Incompat: class()}
	})
}

func classes(s compat.Set) []compat.Features {
	return []compat.Features{s.Compat, s.ROCompat, s.Incompat}
}

// masks is an independent model of a set.
func masks(s compat.Set) (m [3]uint64) {
	for i, class := range classes(s) {
		for id := range class {
			m[i] |= 1 << id
		}
	}
	return m
}

func merge(a, b compat.Set) compat.Set {
	merged, _ := a.Merge(b)
	return merged
}

func TestWorkedExample(t *testing.T) {
	s1 := compat.Set{Compat: named("f", 1, 2, 32), ROCompat: named("f", 63), Incompat: named("f", 1)}
	s2 := compat.Set{Compat: named("f", 1, 32), ROCompat: named("f", 63), Incompat: named("f", 1)}
	if forward, back := s1.Compare(s2), s2.Compare(s1); forward != 1 || back != -1 {
		t.Errorf("Compare gives %d and %d, want 1 and -1", forward, back)
	}
	if got := s2.Unsupported(s1); masks(got) != [3]uint64{1 << 2} {
		t.Errorf("s2 lacks %v, want compat 2", got)
	}
}

func TestAgreesWithBitMasks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		software, data := sets("ours").Draw(t, "software"), sets("theirs").Draw(t, "data")
		a, b := masks(software), masks(data)
		var lacks, union [3]uint64
		for i := range a {
			lacks[i], union[i] = b[i]&^a[i], a[i]|b[i]
		}
		order := -1
		switch a {
		case b:
			order = 0
		case union:
			order = 1
		}
		merged, added := software.Merge(data)
		for law, holds := range map[string]bool{
			"CanRead":     software.CanRead(data) == (lacks[2] == 0),
			"CanWrite":    software.CanWrite(data) == (lacks[1]|lacks[2] == 0),
			"Unsupported": masks(software.Unsupported(data)) == lacks,
			"IsEmpty":     software.IsEmpty() == (a == [3]uint64{}),
			"Merge":       masks(merged) == union && added == (union != a),
			"Compare":     software.Compare(data) == order,
			"Intersect":   masks(compat.Set{Compat: software.Compat.Intersect(data.Compat)})[0] == a[0]&b[0],
		} {
			if !holds {
				t.Errorf("%s disagrees with the model", law)
			}
		}
	})
}

func TestLaws(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b, c := sets("a").Draw(t, "a"), sets("b").Draw(t, "b"), sets("c").Draw(t, "c")
		ab := merge(a, b)
		_, addedAgain := ab.Merge(b)
		for law, holds := range map[string]bool{
			"software can write its own data": a.CanWrite(a) && a.Compare(a) == 0,
			"writing implies reading":         !a.CanWrite(b) || a.CanRead(b),
			"writing is transitive":           !a.CanWrite(b) || !b.CanWrite(c) || a.CanWrite(c),
			"an upgrade loses nothing":        (!a.CanRead(c) || ab.CanRead(c)) && (!a.CanWrite(c) || ab.CanWrite(c)),
			"a superset has a subset":         a.Compare(b) != 1 || b.Compare(a) == -1,
			"merging is commutative":          ab.Compare(merge(b, a)) == 0,
			"merging is associative":          merge(ab, c).Compare(merge(a, merge(b, c))) == 0,
			"merging is idempotent":           !addedAgain,
			"a merge covers both sides":       ab.Compare(a) >= 0 && ab.Compare(b) >= 0,
			"only what is lacking is merged":  reflect.DeepEqual(ab, merge(a, a.Unsupported(b))),
		} {
			if !holds {
				t.Errorf("not so: %s", law)
			}
		}
	})
}

func TestNamesComeFromTheSideThatKnowsThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		software, data := sets("ours").Draw(t, "software"), sets("theirs").Draw(t, "data")
		before := fmt.Sprint(software, data)
		lacking, merged := classes(software.Unsupported(data)), classes(merge(software, data))
		for i, ours := range classes(software) {
			if want := named("theirs", lacking[i].IDs()...); !maps.Equal(lacking[i], want) {
				t.Errorf("lacks %v, want %v", lacking[i], want)
			}
			if kept := merged[i].Intersect(ours); !maps.Equal(kept, ours) {
				t.Errorf("a merge renamed %v to %v", ours, kept)
			}
			merged[i][7], lacking[i][7] = "scribble", "scribble"
		}
		if after := fmt.Sprint(software, data); after != before {
			t.Errorf("the operands changed from %s to %s", before, after)
		}
	})
}

func TestZeroSetIsUsable(t *testing.T) {
	var zero compat.Set
	data := compat.Set{Incompat: named("f", 1)}
	if merged, added := zero.Merge(data); !added || merged.Compare(data) != 0 || zero.CanRead(data) || !data.CanWrite(zero) {
		t.Errorf("the zero set does not act as the empty one: merged %v, %v", merged, added)
	}
}

func TestValidate(t *testing.T) {
	for want, set := range map[string]compat.Set{
		"has id 0":    {Compat: named("f", 0)},
		"has id 64":   {ROCompat: named("f", 1, 64)},
		"has no name": {Incompat: compat.Features{5: ""}},
	} {
		if err := set.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", set, err, want)
		}
	}
	if err := (compat.Set{Compat: named("f", 1, compat.MaxID)}).Validate(); err != nil {
		t.Error(err)
	}
}

func TestStoredForm(t *testing.T) {
	const stored = `{"compat":{},"ro_compat":{},"incompat":{"1":"base"}}`
	var set compat.Set
	if err := json.Unmarshal([]byte(stored), &set); err != nil || !slices.Equal(set.Incompat.IDs(), []compat.ID{1}) {
		t.Fatalf("got %v, %v", set, err)
	}
	if got, err := json.Marshal(set); string(got) != stored {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestStringQuotesNamesInOrder(t *testing.T) {
	if got, want := (compat.Features{9: "\x1b[2J", 1: "base"}).String(), `"base" (1), "\x1b[2J" (9)`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
