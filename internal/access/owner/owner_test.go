package owner

import (
	"testing"

	"pgregory.net/rapid"
)

func TestNoNameReachesAnotherOwner(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"web", "@", "uid", "@uid", "0", "1", "10", "@uid1", "+", "4294967296"})
	rapid.Check(t, func(t *rapid.T) {
		var name string
		for _, piece := range rapid.SliceOfN(pieces, 0, 5).Draw(t, "name") {
			name += piece
		}
		uids := rapid.SliceOfNDistinct(rapid.SampledFrom([]uint32{0, 1, 10, 11, 1<<32 - 1}), 2, 2, rapid.ID).Draw(t, "uids")
		o, other := ForUID(uids[0]), ForUID(uids[1])
		full := o.Qualify(name)
		if short, found := Cut(full); short != name || found != o || o.Unqualify(full) != name {
			t.Fatalf("%q was cut into %q and %q", full, short, found)
		}
		if !o.Sees(full) || !None.Sees(full) || other.Sees(full) {
			t.Fatalf("the wrong clients see %q", full)
		}
	})
}

func TestOnlyAPlainUIDMarksAnOwner(t *testing.T) {
	for _, name := range []string{"", "web", "web@1000", "web@uid", "web@uid01", "web@uid+1", "web@uid1x", "web@uid4294967296"} {
		if short, o := Cut(name); short != name || o != None {
			t.Errorf("%q was cut into %q and %q", name, short, o)
		}
	}
}
