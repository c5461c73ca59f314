//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	logStamp = `\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z`
	// logGate defines a shell function that waits for a file in /tmp.
	logGate = `gate() { until [ -e /tmp/$1 ]; do sleep 0.02; done; }; `
)

// startLogged returns the id of a script that runs under exec -d --log.
func startLogged(t *testing.T, h *harness.Host, c *harness.Container, script string) string {
	t.Helper()
	result := h.Ctl("exec", "-d", "--log", c.Handle, "--", "sh", "-c", logGate+script)
	if result.Status != 0 {
		t.Fatal(result)
	}
	return strings.TrimSpace(strings.TrimPrefix(result.Stdout, "job_id :"))
}

func TestLogsCanBeReadAgain(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(&proto.CreateRequest{Handle: new("web")})
	ctlSays(t, h, `w logs web || echo $?`, `wardenctl: no process of the container has a log\n.*1\n`)
	job := startLogged(t, h, c, `echo one; gate 1; echo two >&2; gate 2; echo three; printf four; exit 3`)
	ctlSays(t, h, `until [ "$(w logs web)" = one ]; do :; done; w run web 'touch /tmp/1'
		until w logs web 2>&1 | grep -q two; do :; done; w run web 'touch /tmp/2'; w logs -f web`, `one\ntwo\nthree\nfour`)
	third := ctlSays(t, h, `w logs web --timestamps`, logStamp+` one\n`+logStamp+` two\n(`+logStamp+`) three\n`+logStamp+` four`)
	for _, step := range [][2]string{
		{`w attach web $JOB 2>/dev/null || echo " $?"`, `one\nthree\nfour 3\n`},
		{`w link web $JOB >/dev/null; w logs web 2>/dev/null`, `one\nthree\nfour`},
		{`w logs web --job_id $JOB 2>&1 >/dev/null`, `two\n`},
		{`w logs web --tail 3`, `two\nthree\nfour`},
		{`w logs web -n 0`, ``},
		{`w logs web --tail all --since ` + third, `three\nfour`},
		{`w logs web --since 1h | wc -l; w logs web --since 2999-01-01`, `two\n *2\n`},
		{`w logs web --json --tail 1`, `\{"handle":"web","line":"four","stream":"stdout"\}\n`},
		{`w logs web --since yesterday || echo $?`, `wardenctl: .*"yesterday".*want a duration.*1\n`},
		{`w logs web --tail -1 || echo $?`, `wardenctl: .*"-1".*1\n`},
		{`w logs web --job_id $(w spawn web true | sed 's/job_id : //') || echo $?`, `wardenctl: job \d+ has no log\n.*1\n`},
		{`w pause web; w logs web -n 1; w resume web; w stop web; w logs web -n 1; w start web >/dev/null; w logs web -n 1`, `fourfourfour`},
	} {
		ctlSays(t, h, "JOB="+job+"; "+step[0], step[1])
	}
}

func TestLogsOutlastTheServer(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(&proto.CreateRequest{Handle: new("web")})
	inside := c.Info().GetContainerPath()
	startLogged(t, h, c, `echo before; gate 1; sleep 1; echo during; gate 2; echo after`)
	follower := startCtl(t, h, "logs", "-f", "web")
	follower.expect("before")
	c.Output("touch /tmp/1")
	h.Kill()
	harness.WaitFor(t, "init to store the line", func() bool { return h.Exec("sh", "-c", `grep -q during "$0"/jobs/*/log`, inside).Status == 0 })
	h.Start()
	follower.expect("during")
	ctlSays(t, h, `w run web 'touch /tmp/2'`, ``)
	follower.expect("after")
	follower.exits(0)

	h.Restart(harness.Set("server.disabled_features", []string{"logs", "supervision"}))
	ctlSays(t, h, `w run web 'echo served'; w logs web || echo $?`, `served\nwardenctl: .*"logs".*1\n`)
	h.Restart(harness.Unset("server.disabled_features"))
	ctlSays(t, h, `w logs web`, `before\nduring\nafter\n`)
}

func TestStalledLogReaderSlowsNobody(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(&proto.CreateRequest{Handle: new("web"), Limits: &proto.Limits{MemoryBytes: new(uint64(16 << 20))}})
	const lines = 60000
	startLogged(t, h, c, fmt.Sprintf(`echo first; gate 1; seq %d | sed "s/$/ $(printf %%0999d 0)/"; touch /tmp/done`, lines))
	stalled := startCtl(t, h, "logs", "-f", "web")
	stalled.expect("first")
	c.Output(logGate + "touch /tmp/1; gate done")

	kept := strings.Split(strings.TrimSuffix(h.Ctl("logs", "-f", "web").Stdout, "\n"), "\n")
	if len(kept) < 14000 || len(kept) > 17000 {
		t.Errorf("the log has %d lines of a kB", len(kept))
	}
	for n, line := range kept {
		if want := strconv.Itoa(lines-len(kept)+1+n) + " " + strings.Repeat("0", 999); line != want {
			t.Fatalf("line %d is %.20q, want %.20q", n, line, want)
		}
	}
	for err := error(nil); err == nil; {
		_, err = stalled.stdout.ReadString('\n')
	}
	if stalled.exits(0); !strings.Contains(stalled.stderr.String(), "overwritten") {
		t.Errorf("the stalled reader was told %q", &stalled.stderr)
	}
}

func TestBlockedProcessShows(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(&proto.CreateRequest{Handle: new("web")})
	events := must(c.Client.Events(h.Context(), nil))(t)
	job := ctlSays(t, h, `w exec -d web -- head -c 20000000 /dev/zero`, `job_id : (\d+)\n`)
	expect := func(kind string) {
		t.Helper()
		if event := must(events.Next())(t); event.GetType() != kind || fmt.Sprint(event.GetJobId()) != job {
			t.Fatalf("got %v, want %s", event, kind)
		}
	}
	expect("blocked")
	ctlSays(t, h, `w ps`, `HANDLE.*\nweb +active \(job `+job+` blocked\) .*`)
	ctlSays(t, h, `w attach web `+job+` | wc -c; w ps`, ` *20000000\nHANDLE.*\nweb +active +\d.*`)
	expect("unblocked")
	expect("exit")
}

func TestLogIsRefusedByAnOlderInit(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("server.disabled_features", []string{"logs", "supervision"}))
	c := h.Create(nil)
	h.Restart(harness.Unset("server.disabled_features"))
	_, err := c.Client.Exec(h.Context(), &proto.ExecRequest{Handle: &c.Handle, Argv: []string{"true"}, Log: new(true)})
	jobRefused(t, err, `"logs" (28): the container's warden-init lacks it`)
	jobWant(t, "class", errors.Is(err, client.ErrUnsupported), true)
}

func TestAppLogs(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("server.disabled_features", []string{"logs", "supervision"}))
	const long = 900000
	dir := deaDirectory(t, "Procfile", "web: sh serve", "serve",
		fmt.Sprintf(`%secho one; head -c %d /dev/zero | tr '\0' x; gate 1; echo; echo three; gate 2; echo four`, logGate, long))
	start := func(name string) {
		appCtl(t, h, "start", "--name", name, "--no-health-check", dir)
		ctlSays(t, h, `w run `+name+`-0 'touch /tmp/1'; until w app logs `+name+` | grep -q three; do :; done`, ``)
	}
	start("old")
	h.Restart(harness.Unset("server.disabled_features"))
	start("new")
	for _, name := range []string{"old", "new"} {
		if got := appCtl(t, h, "logs", name); got != "one\n"+strings.Repeat("x", long)+"\nthree\n" {
			t.Errorf("%s: %d bytes in %d lines", name, len(got), strings.Count(got, "\n"))
		}
		follower := startCtl(t, h, "app", "logs", name, "-f", "--tail", "1")
		follower.expect("three")
		ctlSays(t, h, `w run `+name+`-0 'touch /tmp/2'`, ``)
		follower.expect("four")
		follower.exits(0)
		ctlSays(t, h, `w attach `+name+`-0 $(w labels `+name+`-0 --json | sed 's/.*app.job","value":"\([0-9]*\).*/\1/') --keep | wc -l`, ` *4\n`)
	}
	ctlSays(t, h, `w attach new-0 $(w labels new-0 --json | sed 's/.*app.job","value":"\([0-9]*\).*/\1/') >/dev/null
		w app logs new -t -n 2 --since 1h`, logStamp+` three\n`+logStamp+` four\nnew-0 has crashed: exit status 0\n`)
	ctlSays(t, h, `w app logs old --since 1h || echo $?`, `wardenctl: old-0: its output has no times.*1\n`)
}

func TestMainLogHasEveryRun(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	// The first run is killed for memory in the middle of a line.
	script := `echo >>/runs; n=$(wc -l </runs); printf "run $n"; [ $n = 1 ] && exec tail /dev/zero; echo; exec sleep 1000`
	ctlOK(t, h, "launch", "db", "-m", "32M", "--restart", "always", "--", "sh", "-c", script)
	awaitMainLog(t, h, "db", "run 1\nrun 2\n")
	ctlOK(t, h, "restart", "db")
	awaitMainLog(t, h, "db", "run 1\nrun 2\nrun 3\n")
	h.Reboot()
	h.Start()
	awaitMainLog(t, h, "db", "run 1\nrun 2\nrun 3\nrun 4\n")
	ctlSays(t, h, `w stop db; w logs -f -n 2 db`, `run 3\nrun 4\n`)
}
