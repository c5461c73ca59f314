package integration_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestProcessDefaults(t *testing.T) {
	h := harness.Start(t, harness.Env("LANG=xx_XX.UTF-8"), harness.Set("server.container_rlimits.fsize", 1<<30))
	c := h.Create(nil)
	bash := func(script string) []string { return []string{"bash", "-c", script} }
	output := func(t *testing.T, req *proto.ExecRequest) string {
		t.Helper()
		result := processRun(t, h, c, req)
		jobWant(t, "errors and end", result.stderr+result.exit, "code 0")
		return strings.Join(strings.Fields(result.stdout), " ")
	}

	t.Run("locale", func(t *testing.T) {
		jobWant(t, "charmap", output(t, &proto.ExecRequest{Argv: []string{"locale", "charmap"}}), "UTF-8")
		bare := h.Create(&proto.CreateRequest{Rootfs: new(harness.Busybox(t))})
		jobWant(t, "without locales", processRun(t, h, bare, &proto.ExecRequest{Argv: processShell("echo ${LANG-unset}")}).stdout, "unset\n")
	})
	t.Run("standard streams after dropping root", func(t *testing.T) {
		argv := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c", "exec 3</dev/stdin; echo out >/dev/stdout; echo err >/dev/stderr"}
		jobWant(t, "pipes", processRun(t, h, c, &proto.ExecRequest{Argv: argv, User: new("root"), Stdin: new(true)}), processResult{"out\n", "err\n", "code 0"})
		argv[len(argv)-1] = "echo out >/dev/stdout"
		size := &proto.TerminalSize{Rows: new(uint32(24)), Columns: new(uint32(80))}
		jobWant(t, "a terminal", output(t, &proto.ExecRequest{Argv: argv, User: new("root"), Terminal: size}), "out")

		processStart(t, h, c, &proto.ExecRequest{Argv: processShell("echo $$ >/tmp/new; mv /tmp/new /tmp/pid; exec sleep 1000"), User: new("root")})
		processAwaitFile(c, "/tmp/pid")
		jobWant(t, "another user's pipe", strings.Contains(c.Run("echo >/proc/$(cat /tmp/pid)/fd/1").Stderr, "Permission denied"), true)
	})
	t.Run("rlimits", func(t *testing.T) {
		var files unix.Rlimit
		mustDo(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
		script := fmt.Sprintf("ulimit -n %d && [ $(ulimit -u) != 1024 ] && ulimit -Sc && ulimit -Ss && ulimit -c 100 -s 16384 && ulimit -Hf", min(files.Max, 1<<20))
		jobWant(t, "defaults", output(t, &proto.ExecRequest{Argv: bash(script)}), "0 8192 1048576")
		asked := &proto.ResourceLimits{Stack: new(uint64(4 << 20)), Nproc: new(uint64(77))}
		jobWant(t, "asked for", output(t, &proto.ExecRequest{Argv: bash("ulimit -Hs; ulimit -Hu"), Rlimits: asked}), "4096 77")
		jobWant(t, "a script", c.Run("ulimit -Hn; ulimit -Hu; ulimit -Hs; ulimit -Hc").Stdout, "1024\n1024\n8192\n0\n")
	})
	t.Run("signals and groups", func(t *testing.T) {
		status := []string{"grep", "-E", "^(Groups|SigBlk|SigIgn)", "/proc/self/status"}
		jobWant(t, "status", output(t, &proto.ExecRequest{Argv: status, User: new("root")}), "Groups: 0 SigBlk: 0000000000000000 SigIgn: 0000000000000000")
	})
	t.Run("discarded output", func(t *testing.T) {
		job := processStart(t, h, c, &proto.ExecRequest{Argv: processShell("head -c 9000000 /dev/zero; echo end"), DiscardOutput: new(true)})
		jobAwaitEnd(t, c, job)
		tail := processWait(t, h, c, job).stdout
		jobWant(t, "the end, not all", len(tail) >= 3<<20 && len(tail) < 9000000 && strings.HasSuffix(tail, "end\n"), true)
	})
}

func TestTimeoutKillsAllDescendants(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	sleepers := func() string {
		return c.Run(`cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' | grep -x '100[0-9]' | sort | xargs`).Stdout
	}
	processStart(t, h, c, &proto.ExecRequest{Argv: []string{"sleep", "1000"}, TimeoutMs: new(uint64(1 << 40))})
	// A slow machine may need more time to get all the children started.
	for timeout, ready := uint64(500), false; !ready; timeout *= 3 {
		result := processRun(t, h, c, &proto.ExecRequest{User: new("root"), TimeoutMs: &timeout, Argv: processShell(`
			mkfifo /tmp/up$$; exec 3<>/tmp/up$$
			timeout 900 sh -c 'echo >&3; exec sleep 1001' &
			setsid sh -c 'echo >&3; exec sleep 1002' &
			(setsid env -i /usr/bin/setpriv --reuid=65534 /bin/sh -c 'echo >&3; exec sleep 1003' &)
			setsid sh -c 'echo >&3; while :; do sleep 1004 & sleep 0.05; done' &
			for child in 1 2 3 4; do read up <&3; done; echo ready; wait`)})
		jobWant(t, "end", result.exit, "signal 9, timed out")
		ready = result.stdout != ""
	}
	harness.WaitFor(t, "only the other job to be left", func() bool { return sleepers() == "1000\n" })
}

func TestExecOfAProgramThatCannotRun(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	c.Output(`echo 'echo hello' >plain; echo '#!/missing' >orphan; chmod +x plain orphan`)
	for program, want := range map[string]struct {
		status int
		kind   error
	}{
		"missing":     {127, client.ErrNotFound},
		"./orphan":    {127, client.ErrNotFound},
		"/etc/passwd": {126, client.ErrDenied},
		"/etc":        {126, client.ErrDenied},
		"./plain":     {126, client.ErrInvalid},
	} {
		_, err := c.Client.Exec(h.Context(), &proto.ExecRequest{Handle: &c.Handle, Argv: []string{program}})
		if !errors.Is(err, want.kind) || !errors.Is(err, client.ErrAboutProgram) {
			t.Errorf("%s: %v is not %v", program, err, want.kind)
		}
		if result := h.Ctl("exec", c.Handle, program); result.Status != want.status || !strings.Contains(result.Stderr, program) {
			t.Errorf("%s: %v", program, result)
		}
	}
	jobWant(t, "detached", h.Ctl("exec", "-d", c.Handle, "missing").Status, 127)
	jobWant(t, "a missing container", h.Ctl("exec", "gone", "true").Status, 1)
}

func TestTermFromTheHostEndsInit(t *testing.T) {
	h := harness.Start(t, harness.Set("server.warm_containers", 0))
	terminate := func() {
		pid := initPid(t, h)
		mustDo(t, syscall.Kill(pid, syscall.SIGTERM))
		harness.WaitFor(t, "init to exit", func() bool { _, err := os.Stat(fmt.Sprint("/proc/", pid)); return err != nil })
	}
	idle := h.Create(nil)
	terminate()
	idle.Destroy()

	c := h.Create(nil)
	tidy := c.Spawn("trap 'echo saved; exit 7' TERM; touch tidy; sleep 1000 & wait")
	stubborn := c.Spawn("trap '' TERM; touch stubborn; exec sleep 1000")
	c.Output("until [ -e tidy -a -e stubborn ]; do sleep 0.02; done")
	terminate()
	link := c.Link(tidy)
	jobWant(t, "a job that handles TERM", fmt.Sprint(link.GetExitStatus(), link.GetStdout()), "7saved\n")
	jobWant(t, "one that ignores it", c.Link(stubborn).GetExitStatus(), 255)
}
