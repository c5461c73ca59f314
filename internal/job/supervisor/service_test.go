//go:build !guest

package supervisor

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/job/logstore"
	"github.com/warden/warden/proto"
)

const often = 20 * time.Millisecond

// shell runs a script as root in the box's directory.
func (b *box) shell(script string, p Process) (*Job, error) {
	b.lastID++
	p.Request = &proto.ExecRequest{Argv: []string{"sh", "-c", script}, User: new("root"), Dir: &b.opts.Dir}
	return b.Exec(b.ctx, b.lastID, p)
}

func (b *box) serve(script string, service Service) *Job {
	return must(b.shell(script, Process{Main: &service}))
}

func (b *box) log(id uint32, follow bool) string {
	log := must(b.OpenLog(id))
	defer log.Close()
	var text strings.Builder
	must(log.Emit(b.ctx, follow, func(records []logstore.Record, _ bool) error {
		for _, record := range records {
			text.Write(record.Data)
		}
		return nil
	}))
	return text.String()
}

func (b *box) untilHealth(j *Job, want Health) {
	b.t.Helper()
	b.until("the process is "+want.String(), func() bool { return j.Status().Health == want })
}

func (b *box) touch(name string) { closeFiles(must(os.Create(filepath.Join(b.opts.Dir, name)))) }

func (b *box) untilExists(name string) {
	b.t.Helper()
	b.until(name+" exists", func() bool { _, err := os.Stat(filepath.Join(b.opts.Dir, name)); return err == nil })
}

func TestRestartPolicies(t *testing.T) {
	b := newBox(t, Options{})
	var wantLog string
	for _, c := range []struct {
		service        Service
		code, restarts uint32
	}{
		{Service{}, 3, 0},
		{Service{Restart: RestartOnFailure}, 0, 0},
		{Service{Restart: RestartOnFailure, MaxRestarts: 2}, 3, 2},
		{Service{Restart: RestartAlways, MaxRestarts: 1}, 0, 1},
	} {
		j := b.serve(fmt.Sprintf("sleep 1000 & echo run; exit %d", c.code), c.service)
		wantLog += strings.Repeat("run\n", int(c.restarts)+1)
		if got := b.log(0, true); got != wantLog {
			t.Errorf("%+v: the log is %q", c, got)
		}
		if s := j.Status(); s.State != StateExited || s.Restarts != c.restarts || *s.LastExit != (Exit{Code: c.code}) {
			t.Errorf("%+v: %+v", c, s)
		}
	}
	b.until("what the runs left behind is gone", func() bool {
		return b.stdout(b.spawn(Script{Text: "set -- /proc/[0-9]*; echo $#"})) == "2"
	})
}

func TestInitRestartsAndLogsWithNoServer(t *testing.T) {
	b := newBox(t, Options{})
	b.serve(`until [ -e gate ]; do sleep 0.01; done
		[ -e flooded ] && { echo second; touch again; exec sleep 1000; }
		yes | head -c 40000000; touch flooded; exit 5`, Service{Restart: RestartAlways})
	b.Close()
	b.touch("gate")
	b.untilExists("again")
	b.connect(b.opts)
	if s := b.Main().Status(); s.State != StateRunning || s.Restarts != 1 || s.LastExit.Code != 5 {
		t.Errorf("status %+v", s)
	}
	b.until("the log has the second run", func() bool { return strings.HasSuffix(b.log(0, false), "y\nsecond\n") })
	if _, err := b.shell("true", Process{Main: &Service{}}); !errors.Is(err, fault.WrongState) {
		t.Errorf("a second main process: %v", err)
	}
}

func TestStopSendsTheStopSignalAndEndsRestarts(t *testing.T) {
	b := newBox(t, Options{})
	j := b.serve("trap 'exit 9' USR1; touch ready; while :; do sleep 0.01; done", Service{Restart: RestartAlways, StopSignal: uint32(syscall.SIGUSR1)})
	b.untilExists("ready")
	must(0, j.Stop(b.ctx, false))
	if exit := must(j.Wait(b.ctx)); exit.Code != 9 || j.Status().Restarts != 0 {
		t.Errorf("exit %+v, status %+v", exit, j.Status())
	}

	j = b.serve("exit 1", Service{Restart: RestartAlways})
	b.until("it waits for a restart", func() bool { s := j.Status(); return s.State == StateRestarting && s.Restarts >= 2 })
	must(0, j.Stop(b.ctx, false))
	must(j.Wait(b.ctx))
	status := j.Status()
	b.Close()
	b.connect(b.opts)
	if s := b.Main().Status(); s.State != StateExited || s.Restarts != status.Restarts {
		t.Errorf("the next server has %+v, not %+v", s, status)
	}
}

func TestHealthByCommand(t *testing.T) {
	b := newBox(t, Options{})
	j := b.serve("exec sleep 1000", Service{Health: &HealthCheck{
		Argv:     []string{"sh", "-c", "echo >> checks; [ $(wc -l < checks) -gt 5 ] && touch many; [ -e hang ] && sleep 1000; [ -e up ]"},
		Interval: often, StartInterval: often, StartPeriod: time.Hour, Timeout: time.Second, Retries: 1,
	}})
	b.untilExists("many")
	if health := j.Status().Health; health != HealthStarting {
		t.Errorf("in the start period: %v", health)
	}
	b.touch("up")
	b.untilHealth(j, HealthHealthy)
	b.touch("hang")
	b.untilHealth(j, HealthUnhealthy)
}

func TestHealthByConnection(t *testing.T) {
	var code atomic.Int32
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.RequestURI != "/up?deep=1":
			w.WriteHeader(http.StatusNotFound)
		case code.Load() == 0:
			<-r.Context().Done()
		default:
			w.WriteHeader(int(code.Load()))
		}
	}))
	defer web.Close()
	b := newBox(t, Options{})
	descriptors := func() int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", b.init.Process.Pid)))) }
	before := descriptors()
	check := HealthCheck{Address: web.Listener.Addr().(*net.TCPAddr).AddrPort(), Path: "/up?deep=1", Interval: often, Timeout: 300 * time.Millisecond, Retries: 1}
	check.Address = netip.AddrPortFrom(check.Address.Addr().Unmap(), check.Address.Port())
	j := b.serve("exec sleep 1000", Service{Health: &check})
	for _, bad := range []int32{500, 302, 0} {
		code.Store(204)
		b.untilHealth(j, HealthHealthy)
		code.Store(bad)
		b.untilHealth(j, HealthUnhealthy)
	}
	must(0, j.Stop(b.ctx, true))
	must(j.Wait(b.ctx))
	b.until("init has closed all that it opened", func() bool { return descriptors() == before })

	check.Path = ""
	j = b.serve("exec sleep 1000", Service{Health: &check})
	b.untilHealth(j, HealthHealthy)
	web.Close()
	b.untilHealth(j, HealthUnhealthy)

	check.Path = "/a HTTP/1.1\r\nX: y"
	if _, err := b.shell("true", Process{Main: &Service{Health: &check}}); !errors.Is(err, fault.Invalid) {
		t.Errorf("a path with a line break: %v", err)
	}
}

func TestRunThatKeepsFailingItsCheckIsRestarted(t *testing.T) {
	b := newBox(t, Options{})
	j := b.serve("[ -e ready ] && touch up; trap 'exit 0' TERM; touch ready; while :; do sleep 0.01; done", Service{
		Restart: RestartOnFailure,
		Health:  &HealthCheck{Argv: []string{"sh", "-c", "[ -e up ] || [ ! -e ready ]"}, Interval: often, EndAfter: 5},
	})
	b.until("a later run is healthy", func() bool { s := j.Status(); return s.Restarts > 0 && s.Health == HealthHealthy })
	if log := b.log(0, false); !strings.Contains(log, "health check") {
		t.Errorf("the log does not say why: %q", log)
	}
}

func TestProcessWithNoReaderIsBlockedUntilOneComes(t *testing.T) {
	var changes atomic.Int32
	b := newBox(t, Options{OnChange: func(uint32, Status, Status) { changes.Add(1) }})
	j := must(b.shell(fmt.Sprint("head -c ", 2*initwire.Window, " /dev/zero"), Process{}))
	b.until("it is blocked", func() bool { return changes.Load() == 1 && j.Status().Blocked })
	b.Close()
	b.connect(b.opts)
	if blocked := b.Blocked(); len(blocked) != 1 {
		t.Errorf("the next server finds %v blocked", blocked)
	}
	must(must(b.Job(j.id)).Follow(b.ctx, From{}, func(Chunk) error { return nil }))
	if blocked := b.Blocked(); len(blocked) != 0 {
		t.Errorf("still blocked: %v", blocked)
	}
}

func TestMainProcessWaitsOnlyForAReaderThatIsThere(t *testing.T) {
	b := newBox(t, Options{})
	flood := fmt.Sprint("head -c ", 3*initwire.Window, " /dev/zero")
	j, got := b.serve(flood, Service{AwaitReader: true}), 0
	must(j.Follow(b.ctx, From{}, func(c Chunk) error {
		if got == 0 {
			b.until("it is blocked", func() bool { return j.Status().Blocked })
		}
		got += c.Size
		return nil
	}))
	if got != 3*initwire.Window {
		t.Errorf("the reader got %d bytes", got)
	}

	j = b.serve("until [ -e gate ]; do echo; sleep 0.01; done; "+flood, Service{})
	gone := errors.New("the reader has gone")
	if _, err := j.Follow(b.ctx, From{}, func(Chunk) error {
		b.touch("gate")
		b.until("it waits for a reader that came later", func() bool { return j.Status().Blocked })
		return gone
	}); !errors.Is(err, gone) {
		t.Error(err)
	}
	must(j.Wait(b.ctx))

	b = newBox(t, Options{ReaderWait: often})
	must(b.serve(flood, Service{AwaitReader: true}).Wait(b.ctx))
}

func TestOnlyTheLatestEndedLogsAreKept(t *testing.T) {
	b := newBox(t, Options{})
	for range maxEndedLogs + 2 {
		j := must(b.shell("echo kept", Process{Log: true}))
		must(j.Wait(b.ctx))
		j.Forget()
	}
	if _, err := b.OpenLog(1); !errors.Is(err, fault.NotFound) {
		t.Errorf("the oldest log: %v", err)
	}
	b.Close()
	b.connect(b.opts)
	if got := b.log(3, true); got != "kept\n" {
		t.Errorf("got %q", got)
	}
}
