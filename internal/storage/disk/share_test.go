package disk

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestScarceRoomIsPromisedOnce(t *testing.T) {
	claims := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) claim {
		return claim{want: rapid.Int64Range(0, maxCapacity).Draw(t, "want"), busy: rapid.Bool().Draw(t, "busy")}
	}), 1, 20)
	rapid.Check(t, func(t *rapid.T) {
		room, claims := rapid.Int64Range(0, 4*scarceRoom).Draw(t, "room"), claims.Draw(t, "claims")
		scarce := min(room, scarceRoom)
		var promised int64
		for i, grant := range share(room, claims) {
			if grant > room || grant < room-scarce {
				t.Fatalf("image %d is granted %d", i, grant)
			}
			promised += min(grant-(room-scarce), claims[i].want)
		}
		if promised > scarce {
			t.Fatalf("%d of the last %d bytes are promised", promised, scarce)
		}
	})
}

func TestRoomGoesToThoseWhoCanUseIt(t *testing.T) {
	const room = 900 * mib
	if got := share(room, []claim{{want: room}, {want: 100 * mib}, {want: room}}); got[0] != 400*mib || got[1] < 100*mib || got[2] != 400*mib {
		t.Errorf("beside a small limit: %v", got)
	}
	if got := share(room, []claim{{want: room}, {want: room, busy: true}, {want: room}}); got[1] < room*8/9 || got[0] == 0 {
		t.Errorf("beside idle images: %v", got)
	}
}

func TestPlan(t *testing.T) {
	for _, c := range []struct{ size, free, reserved, room int64 }{
		{100 << 30, 10 << 30, 256 * mib, 10<<30 - 512*mib},
		{100 << 30, 512 * mib, 256 * mib, 0},
		{100 << 30, 256 * mib, 192 * mib, 0},
		{100 << 30, -1 << 30, 4 * mib, 0},
		{64 * mib, 64 * mib, 4 * mib, 56 * mib},
		{64 * mib, 0, mib, 0},
	} {
		if reserved, room := plan(c.size, c.free); reserved != c.reserved || room != c.room {
			t.Errorf("%+v: reserved %d and room %d", c, reserved, room)
		}
	}
}

func TestEstimateOutlastsTheTimeBetweenChecks(t *testing.T) {
	for _, images := range []int{0, 1000, 4000, 20000} {
		e := estimate{room: 100 * scarceRoom, images: images}
		if between := max(maxInterval, intervalPerImage*time.Duration(images)); e.maxAge(false) <= between {
			t.Errorf("with %d images, checks are %v apart and a request makes its own after %v", images, between, e.maxAge(false))
		}
	}
}
