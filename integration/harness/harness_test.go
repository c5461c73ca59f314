package harness

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warden/warden/internal/testing/testhost"
)

// These tests need no programs, so they skip the build that Main does.
func TestMain(m *testing.M) { testhost.Main(m) }

func TestHostsReachEachOtherUntilUnplugged(t *testing.T) {
	a := New(t)
	b := a.Peer()
	hello := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) })
	for _, listener := range []*Namespace{&b.Namespace, a.Outside} {
		l := listener.Listen("tcp", ":80")
		go func() { _ = http.Serve(l, hello) }()
	}
	for _, address := range []string{b.IP, OutsideIP, RemoteIP} {
		if seen, err := a.Get("http://" + address); err != nil || !strings.HasPrefix(seen, a.IP+":") {
			t.Errorf("%s saw %q, %v; want %s", address, seen, err, a.IP)
		}
	}
	b.Unplug()
	if result := a.Exec("ping", "-c1", "-W0.2", b.IP); result.Status != 1 {
		t.Errorf("ping of an unplugged host: %v", result)
	}
	b.Plug()
	Eventually(t, func() error { _, err := a.Get("http://" + b.IP); return err })
}

func TestDefaultPathsArePrivate(t *testing.T) {
	h := New(t)
	h.Sh("mkdir /var/lib/warden; touch /tmp/warden.sock; test -e /sys/class/net/eth0")
	for _, path := range []string{h.Socket, h.Depot} {
		if _, err := os.Stat(path); err != nil {
			t.Error(err)
		}
	}
	h.Peer().Sh("test ! -e /var/lib/warden; test ! -e /tmp/warden.sock")
}

func TestLeaksAreFoundAndRemoved(t *testing.T) {
	for _, backend := range []Backend{NFT, Legacy} {
		t.Run(string(backend), func(t *testing.T) {
			var h *Host
			t.Cleanup(func() {
				if _, err := os.Stat(h.Dir); err == nil || len(h.cgroup.Tree()) > 0 {
					t.Error("the host's directory or cgroup is left")
				}
			})
			h = New(t, Iptables(backend))
			var err error
			h.before, err = h.inventory()
			must(t, errors.Join(err, h.checkClean()))

			sleep := exec.Command("sleep", "1000")
			must(t, errors.Join(h.StartInside(sleep), h.cgroup.Child("stray").Make()))
			go func() { _ = sleep.Wait() }()
			h.Sh(`cd "$1"; mkdir -p "$2/c"; mount -t tmpfs none "$2/c"; echo shared >"$2/c/file"
				truncate -s 1M image; losetup -f image
				ip link add w-0 type veth; iptables -N warden-x; iptables -F INPUT`, h.Dir, h.Depot)
			if _, err := os.Stat(filepath.Join(h.Depot, "c", "file")); err != nil {
				t.Errorf("the host's mount does not show in the test: %v", err)
			}
			report := fmt.Sprint(h.checkClean())
			for _, want := range []string{"left: process", "left: cgroup", "left: mount", "left: link w-0", "left: rule", "left: loop", "left: depot", "lost: foreign rule -A INPUT"} {
				if !strings.Contains(report, want) {
					t.Errorf("no %q in %s", want, report)
				}
			}
		})
	}
}

func TestRefusalToStartIsReported(t *testing.T) {
	h := New(t, Server("sh", "-c", `cat "$1"; exit 3`), Set("network.mtu", 1400))
	err := h.TryStart()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 3 || !strings.Contains(err.Error(), "mtu: 1400") {
		t.Errorf("got %v, want status 3 and the configuration", err)
	}
}

func TestBusyboxRuns(t *testing.T) {
	if got := New(t).Sh(`chroot "$1" /bin/sh -c 'ls /'`, Busybox(t)); got != "bin\n" {
		t.Errorf("the rootfs holds %q", got)
	}
}
