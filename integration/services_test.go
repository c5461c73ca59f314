//go:build !guest

package integration_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
)

// launchService launches an image of real software, and returns the address of its first port.
func launchService(t *testing.T, h *harness.Host, handle, image string, flags ...string) string {
	t.Helper()
	ctlOK(t, h, append([]string{"launch", handle, "--rootfs", harness.ServiceImage(t, image)}, flags...)...)
	return fmt.Sprint(h.IP, ":", h.Container(handle).Info().GetMappings()[0].GetHostPort())
}

func mainLog(h *harness.Host, handle string) string {
	return h.Sh(`wardenctl logs "$1" 2>&1`, handle)
}

// The images share a layer, which one host unpacks once.
func TestRealServices(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, noWarm())
	t.Run("PostgreSQL", func(t *testing.T) { testPostgreSQL(t, h.For(t)) })
	t.Run("Redis", func(t *testing.T) { testRedis(t, h.For(t)) })
	t.Run("nginx", func(t *testing.T) { testNginx(t, h.For(t)) })
}

func testPostgreSQL(t *testing.T, h *harness.Host) {
	launch := func() {
		launchService(t, h, "db", "postgres", "--mount", "pgdata:/var/lib/postgresql/data", "-e", "POSTGRES_PASSWORD=x",
			"-p", "5432", "-m", "512M", "--restart", "always", "--health-cmd", "pg_isready -q -U postgres", "--health-interval", "200ms", "--health-retries", "1000")
		awaitPs(t, h, "db", "active (healthy)")
	}
	query := func(sql string) string {
		return ctlOK(t, h, "exec", "-e", "PGPASSWORD=x", "db", "--", "psql", "-h", h.Container("db").Info().GetContainerIp(), "-U", "postgres", "-Atqc", sql)
	}
	launch()
	query("create table notes (text text); insert into notes values ('kept')")

	const killServer = `kill -KILL $(head -1 $PGDATA/postmaster.pid)`
	ctlOK(t, h, "exec", "db", "--", "sh", "-c", killServer)
	awaitPs(t, h, "db", "active (healthy, 1 restart, last: exit 137)")
	copyExpect(t, query("select * from notes"), "kept\n")

	h.Reboot()
	h.Start()
	awaitPs(t, h, "db", "active (healthy)")
	copyExpect(t, query("select * from notes"), "kept\n")

	// With TERM in place of the image's INT, it would wait for this client.
	client := startCtl(t, h, "exec", "db", "--", "psql", "-U", "postgres", "-At")
	must(io.WriteString(client.stdin, "select 'connected';\n"))(t)
	client.expect("connected")
	if stop := h.Ctl("stop", "db"); stop.Status != 0 || stop.Stderr != "" || !strings.Contains(mainLog(h, "db"), "received fast shutdown request") {
		t.Errorf("stop: %v\n%s", stop, mainLog(h, "db"))
	}
	client.exits(143)
	awaitPs(t, h, "db", "stopped (exit 0)")

	ctlOK(t, h, "destroy", "db")
	launch()
	copyExpect(t, query("select * from notes"), "kept\n")
	ctlOK(t, h, "destroy", "db")
	ctlOK(t, h, "volume", "remove", "pgdata")
}

func testRedis(t *testing.T, h *harness.Host) {
	address := launchService(t, h, "cache", "redis", "-P", "--restart", "on-failure", "--", "--save", "3600 1")
	ask := func(command, want string) {
		t.Helper()
		harness.Eventually(t, func() error {
			conn, err := h.Outside.Dial("tcp", address)
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			_, _ = io.WriteString(conn, command+"\r\n") // The reply tells.
			got, err := bufio.NewReader(conn).ReadString('\n')
			if err == nil && got != want+"\r\n" {
				return fmt.Errorf("%s gave %q, want %q", command, got, want)
			}
			return err
		})
	}
	ask("SET visits 41", "+OK")
	ctlOK(t, h, "restart", "cache") // Redis saves when it is told to stop.
	ask("INCR visits", ":42")
	copyExpect(t, ctlOK(t, h, "exec", "cache", "--", "stat", "-c", "%U %n", "dump.rdb"), "redis dump.rdb\n")

	ctlOK(t, h, "exec", "cache", "--", "redis-cli", "shutdown")
	awaitPs(t, h, "cache", "stopped (exit 0)")
	ctlOK(t, h, "destroy", "cache")
}

func testNginx(t *testing.T, h *harness.Host) {
	url := "http://" + launchService(t, h, "web", "nginx", "-P") + "/"
	harness.Eventually(t, func() error { _, err := h.Outside.Get(url); return err })

	// Nobody reads these 12 MiB of access log, and for half of them no server runs.
	browser := &http.Client{Transport: &http.Transport{DialContext: h.Outside.DialContext}}
	defer browser.CloseIdleConnections()
	const requests = 1600
	for i := range requests {
		if i == requests/2 {
			h.Kill()
		}
		response, err := browser.Get(fmt.Sprintf("%s?%s&n=%d", url, strings.Repeat("x", 7900), i))
		mustDo(t, err)
		must(io.Copy(io.Discard, response.Body))(t)
		if mustDo(t, response.Body.Close()); response.StatusCode != http.StatusOK {
			t.Fatalf("request %d: %s", i, response.Status)
		}
	}
	h.Start()
	ctlOK(t, h, "stop", "web")
	awaitPs(t, h, "web", "stopped (exit 0)")
	if last := h.Ctl("logs", "web", "--tail", "1").Stdout; !strings.Contains(last, fmt.Sprintf("&n=%d ", requests-1)) {
		t.Errorf("the log ends with %q", last[max(0, len(last)-200):])
	}
}

func TestLaunchThroughAFleet(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 2})
	f.Ctl("launch", "one", "--", "sh", "-c", "echo up; exec sleep 1000")
	f.Ctl("launch", "--", "sleep", "1000")
	fleetWantLoad(t, f, "a:1 b:1")
	fleetRefuses(t, f.Try("launch", "one", "--", "true"), "already exists")
	fleetRefuses(t, f.Try("launch", "bad", "--", "missing-program"), "missing-program")
	for range 2 {
		copyExpect(t, f.Ctl("launch", "job", "--attach", "--rm", "--", "echo", "routed"), "routed\n")
	}
	f.Ctl("restart", "one")
	harness.WaitFor(t, "the second run", func() bool { return f.Ctl("logs", "one") == "up\nup\n" })
	fleetAwaitLoad(t, f, "a:1 b:1")
}

func TestLaunchOnTheRestrictedSocket(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t), harness.Restricted())
	const nobody = 65534
	if got := h.ExecAs(nobody, "wardenctl", "launch", "job", "--attach", "--rm", "--", "echo", "mine"); got.Stdout != "mine\n" || got.Stderr != "" {
		t.Errorf("an attached launch: %v", got)
	}
	if got := h.ExecAs(nobody, "wardenctl", "launch", "-v", harness.TempDir(t)+":/host", "--", "true"); !strings.Contains(got.Stderr, "bind_mounts") {
		t.Errorf("a launch with a bind mount: %v", got)
	}
	if got := h.ExecAs(nobody, "wardenctl", "launch", "app", "--", "sleep", "1000"); got.Stdout != "handle : app\n" {
		t.Errorf("a launch: %v", got)
	}
	mustList(t, h, "app@uid65534")
}
