package network

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/testing/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

var testLink = Link{ID: "0123456789a", Subnet: netip.MustParsePrefix("10.254.0.4/30")}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newNamespace returns the only reference to a new network namespace.
func newNamespace(t testing.TB) *os.File {
	t.Helper()
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	must(t, err)
	must(t, unix.Unshare(unix.CLONE_NEWNET))
	netns, err := os.Open("/proc/thread-self/ns/net")
	must(t, errors.Join(err, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET), home.Close()))
	runtime.UnlockOSThread()
	return netns
}

func create(t *testing.T, mtu int) *os.File {
	t.Helper()
	netns := newNamespace(t)
	t.Cleanup(func() { must(t, errors.Join(testLink.Remove(), netns.Close())) })
	must(t, testLink.Create(netns, mtu))
	return netns
}

func TestLinkCarriesTrafficUntilItIsDown(t *testing.T) {
	netns := create(t, 1000) // too small for IPv6, whose sysctls then vanish
	var listener net.Listener
	must(t, inside(netns, func(*netlink.Handle) (err error) {
		listener, err = net.Listen("tcp4", ":80")
		return err
	}))
	defer func() { must(t, listener.Close()) }()

	conn, err := net.DialTimeout("tcp", "10.254.0.6:80", time.Minute)
	must(t, err)
	if got := conn.LocalAddr().(*net.TCPAddr).IP.String(); got != "10.254.0.5" {
		t.Errorf("the host's end is %s, want 10.254.0.5", got)
	}
	must(t, conn.Close())

	must(t, testLink.Down())
	if _, err := net.DialTimeout("tcp", "10.254.0.6:80", time.Minute); !errors.Is(err, unix.ENETUNREACH) {
		t.Errorf("dial after Down: %v, want ENETUNREACH", err)
	}
	must(t, testLink.Remove())
	if _, err := net.InterfaceByName(testLink.Name()); err == nil {
		t.Error("the interface outlived Remove")
	}
	must(t, errors.Join(testLink.Down(), testLink.Remove(), testLink.SetBandwidth(nil, 1, 1)))
}

func TestSetBandwidthShapesBothEnds(t *testing.T) {
	netns := create(t, 1500)
	for _, limit := range [][2]uint64{{0, 0}, {1, 0}, {100_000, 5_000}, {math.MaxUint32, math.MaxUint32}, {1 << 40, math.MaxUint64}, {0, 0}} {
		rate := limit[0]
		must(t, testLink.SetBandwidth(netns, rate, limit[1]))
		check := func(h *netlink.Handle) error {
			qdiscs, err := h.QdiscList(nil)
			var got uint64
			for _, q := range qdiscs {
				if tbf, ok := q.(*netlink.Tbf); ok {
					got = tbf.Rate
				}
			}
			if got != rate {
				t.Errorf("rate = %d, want %d", got, rate)
			}
			return err
		}
		must(t, errors.Join(withHandle(check), inside(netns, check)))
	}
}

func BenchmarkLink(b *testing.B) {
	var spent [3]time.Duration
	for b.Loop() {
		netns := newNamespace(b)
		for i, step := range []func() error{func() error { return testLink.Create(netns, 1500) }, testLink.Down, testLink.Remove} {
			start := time.Now()
			must(b, step())
			spent[i] += time.Since(start)
		}
		must(b, netns.Close())
	}
	for i, unit := range []string{"ms/create", "ms/down", "ms/remove"} {
		b.ReportMetric(spent[i].Seconds()*1000/float64(b.N), unit)
	}
}
