//go:build upgrade

package integration_test

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/warden/warden/integration/harness"
)

// An upgrade is a host whose containers were made by release c44dd90.
type upgrade struct {
	t *testing.T
	h *harness.Host
	// installed holds the programs in use. They are replaced in place, as a package's are.
	installed, release string

	image, appURL string
	// echo is a connection to a mapped port, which stays open throughout.
	echo net.Conn
	// job prints a line for each file that appears in its container's /tmp.
	job string
}

// says is ctlSays with one more command, old, which is the release's wardenctl.
func (u *upgrade) says(line, pattern string) string {
	u.t.Helper()
	return ctlSays(u.t, u.h, fmt.Sprintf(`old() { '%s/wardenctl' "$@"; }; `, u.release)+line, pattern)
}

func (u *upgrade) install(programs string, options ...harness.Option) {
	u.t.Helper()
	u.h.Sh(`install -t "$1" "$2"/warden*`, u.installed, programs)
	u.h.Restart(options...)
}

func startFirstRelease(t *testing.T) *upgrade {
	u := &upgrade{t: t, installed: harness.TempDir(t), release: filepath.Join(harness.Checkout(), ".cache", "release-c44dd90")}
	if _, err := os.Stat(u.release); err != nil {
		t.Fatalf("make test-upgrade builds the release that this test needs: %v", err)
	}
	u.h = harness.New(t, onBusybox(t), harness.Server(filepath.Join(u.installed, "wardend")), harness.Set("server.container_grace_time", nil))
	u.install(u.release)

	shared, images := deaDirectory(t, "note", "from the host\n"), harness.TempDir(t)
	mustDo(t, must(layout.Write(images, empty.Index))(t).AppendImage(imageOn(t, u.h, nil, "mkdir data; echo layer >data/file")))
	u.image = "oci:" + images
	u.says(`old create box -m 64M --disk 16M --pids 50 --cpus 0.5 -p 7007:7000 -l team=blue -v `+shared+`:/shared
		old net_out box --network `+harness.OutsideIP+` --port 80
		old spawn box 'exec nc -ll -p 7000 -e cat'
		old create pictured --rootfs `+u.image+`; old run pictured --privileged 'echo written >/data/own'
		old create paused; old pause paused
		old create stopped; old run stopped 'echo kept >file'; old stop stopped`, `.*`)
	u.job = u.says(`old spawn box 'for step in old new back; do until [ -e /tmp/$step ]; do sleep 0.05; done; echo $step; done; exit 3'
		old run box 'touch /tmp/old'`, `job_id : (\d+)\n`)
	u.appURL = "http://" + u.h.IP + ":" + u.says(`old app start --name site `+deaDirectory(t, "Procfile", "web: echo serving; "+deaServe, "index.html", "page"), `.*site-0 +http://127.0.0.1:(\d+)\n`)
	harness.Eventually(t, func() (err error) {
		if u.echo, err = u.h.Outside.Dial("tcp", u.h.IP+":7007"); err == nil {
			t.Cleanup(func() { _ = u.echo.Close() })
		}
		return err
	})
	for _, port := range []string{"80", "81"} {
		listener := u.h.Outside.Listen("tcp", harness.OutsideIP+":"+port)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = conn.Close()
			}
		}()
	}
	return u
}

// holds checks all that startFirstRelease made, through the given wardenctl.
func (u *upgrade) holds(ctl string) {
	u.t.Helper()
	mustDo(u.t, u.echo.SetDeadline(time.Now().Add(harness.Patience())))
	must(fmt.Fprintln(u.echo, "still open"))(u.t)
	copyExpect(u.t, must(bufio.NewReader(u.echo).ReadString('\n'))(u.t), "still open\n")
	mustDo(u.t, checkPage(u.h, u.appURL, "page"))
	for _, step := range [][2]string{
		{`for c in box pictured paused stopped; do $w info $c | grep ^state; done`, "state : active\nstate : active\nstate : paused\nstate : stopped\n"},
		{`$w ps -q -l team=blue`, "box\n"},
		{`$w limit_memory box; $w limit_pids box; $w limit_cpu box; $w limit_disk box`, `limit_in_bytes : 67108864\nmax : 50\n.*cores : 0.5\n.*byte : 16777216\n.*`},
		{`$w run box 'head -c 20000000 /dev/zero >big 2>/dev/null || echo full; rm big'`, "full\n"},
		{`$w exec box -- cat /shared/note`, "from the host\n"},
		{`$w run box 'for port in 80 81; do nc ` + harness.OutsideIP + ` $port </dev/null 2>/dev/null; echo $?; done'`, "0\n1\n"},
		{`$w exec pictured -- sh -c 'echo $FROM; cat file own'`, "the image\nlayer\nwritten\n"},
		{`$w create second --rootfs ` + u.image + `; $w exec second -- cat file; $w destroy second`, "handle : second\nlayer\n"},
		{`$w cp stopped:file - | tar xO`, "kept\n"},
		{`$w app list; $w app logs site`, `.*site-0 +running.*serving\n`},
	} {
		u.says("w="+ctl+"; "+step[0], step[1])
	}
}

func TestUpgradeFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	u, today := startFirstRelease(t), harness.Binary("")
	h := u.h
	u.holds("old")

	u.install(today)
	u.holds("old")
	u.holds("w")
	u.says(`w run box 'touch /tmp/new'`, ``)

	// What needs only the server works on old containers, and leaves the way back open.
	u.says(`echo hello | w dial box 7000`, "hello\n")
	u.says(`w info box`, `.*`+harness.OutsideIP+`.*`)
	u.says(`w start stopped; w exec stopped -- cat file; w stop stopped --timeout 1s`, "kept\n")
	u.says(`w create newer -m 32M; w exec -d --log newer -- sleep 1000`, `handle : newer\n.*`)
	// What needs a new init is refused by name.
	u.says(`w --json exec -d --log box -- true || true`, `.*"code":"unsupported".*logs.*`)

	// An ro_compat feature closes the way back, and the release then changes nothing.
	u.says(`w create member --group shop`, `.*`)
	u.install(u.release)
	u.says(`old list | grep -c :; old create || true`, `7\n.*read-only.*groups.*`)
	u.install(today)
	u.holds("w")
	u.says(`w run box 'touch /tmp/back'; w link box `+u.job, `exit_status : 3\nstdout : old\nnew\nback\n.*`)
	u.says(`w run member 'nslookup member.'`, `.*`)

	mustDo(t, h.DestroyAll())
	h.Drain()
	mustDo(t, os.Remove(filepath.Join(h.Depot, "features.json")))
	u.install(u.release)
	u.says(`old create again --rootfs `+u.image+`; old exec again -- cat file`, "handle : again\nlayer\n")
}

func TestRollbackToTheFirstRelease(t *testing.T) {
	t.Parallel()
	u, today := startFirstRelease(t), harness.Binary("")
	u.install(today)
	u.says(`w run box 'touch /tmp/new'; w create newer -m 32M; w start stopped; w stop stopped`, `.*`)
	logged := u.says(`w exec -d --log newer -- sh -c 'until [ -e /tmp/end ]; do sleep 0.05; done; echo logged'`, `job_id : (\d+)\n.*`)

	u.h.Restart(harness.Set("server.disabled_features", []string{"fail-closed"}))
	u.install(u.release, harness.Unset("server.disabled_features"))
	u.holds("old")
	u.says(`old run box 'touch /tmp/back'; old link box `+u.job, `exit_status : 3\nstdout : old\nnew\nback\n.*`)
	u.says(`old exec newer -- touch /tmp/end; old link newer `+logged, `exit_status : 0\n.*`)
	u.says(`w --json start stopped || true`, `.*"code":"unsupported".*start.*`)
	u.says(`w exec box -- echo today`, "today\n")
}
