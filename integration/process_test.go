package integration_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

type processResult struct{ stdout, stderr, exit string }

func processShell(script string) []string { return []string{"sh", "-c", script} }

func processStart(t *testing.T, h *harness.Host, c *harness.Container, req *proto.ExecRequest) uint32 {
	t.Helper()
	req.Handle = &c.Handle
	return must(c.Client.Exec(h.Context(), req))(t)
}

func processWait(t *testing.T, h *harness.Host, c *harness.Container, job uint32) processResult {
	t.Helper()
	var stdout, stderr strings.Builder
	exit := must(c.Client.Attach(h.Context(), c.Handle, job, &client.Output{Stdout: &stdout, Stderr: &stderr}))(t)
	how := []string{fmt.Sprint("code ", exit.GetCode())}
	if exit.Signal != nil {
		how[0] = fmt.Sprint("signal ", exit.GetSignal())
	}
	if exit.GetTimedOut() {
		how = append(how, "timed out")
	}
	return processResult{stdout.String(), stderr.String(), strings.Join(how, ", ")}
}

func processRun(t *testing.T, h *harness.Host, c *harness.Container, req *proto.ExecRequest) processResult {
	t.Helper()
	return processWait(t, h, c, processStart(t, h, c, req))
}

func processAwaitFile(c *harness.Container, path string) {
	c.Output("until [ -e " + path + " ]; do sleep 0.02; done")
}

func TestProcessSurroundings(t *testing.T) {
	h := harness.Start(t, harness.Env("LANG=C"))
	c := h.Create(nil)
	jobWant(t, "set-up", c.RunAsRoot(`set -e
		printf '\n# people\r\nada:x:1234:2345::/tmp:/bin/sh\r\n' >>/etc/passwd
		printf 'team:x:3456:bob,ada\nother:x:4567:adam' >>/etc/group
		mkdir -p /opt/tools /opt/shadow /home/vcap/sub; touch /opt/shadow/hello
		printf '#!/bin/sh\necho hello' >/opt/tools/hello; chmod 755 /opt/tools/hello`), harness.Result{})
	who := processShell(`echo $(id -u) $(id -G) $USER $HOME $PWD`)
	path, hostname := "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n", "HOSTNAME="+c.Handle+"\n"
	long := strings.Repeat("x", 100_000)
	for want, req := range map[string]*proto.ExecRequest{
		"[a b][][$HOME][\xff]": {Argv: []string{"printf", "[%s]", "a b", "", "$HOME", "\xff"}},
		"500005\n":             {Argv: append(processShell(`echo "$@" | wc -c`), "sh", long, long, long, long, long)},
		path + "HOME=/home/vcap\nUSER=vcap\n" + hostname + "LANG=C.UTF-8\n": {Argv: []string{"env"}},
		path + "a.b=2=3\nLANG=x\nHOME=\nUSER=vcap\n" + hostname:             {Argv: []string{"env"}, Env: []string{"a.b=1", "LANG=x", "a.b=2=3", "HOME="}},
		"777 0 777 / /\n":                {Argv: who, User: new("777")},
		"hello\n":                        {Argv: []string{"hello"}, Env: []string{"PATH=/missing:/opt/shadow:/opt/tools"}},
		"/opt\n":                         {Argv: []string{"../bin/pwd"}, Dir: new("/opt")},
		"/home/vcap/sub\n":               {Argv: []string{"pwd"}, Dir: new("sub")},
		"0 0 root /root /root\n":         {Argv: who, User: new("root")},
		"1234 2345 3456 ada /tmp /tmp\n": {Argv: who, User: new("ada")},
		"1234 4567 ada /tmp /tmp\n":      {Argv: who, User: new("1234:other")},
		"777 888 777 / /\n":              {Argv: who, User: new("777:888")},
		"33\n":                           {Argv: processShell("ulimit -Hn"), Rlimits: &proto.ResourceLimits{Nofile: new(uint64(33))}},
		"":                               {Argv: []string{"cat"}},
	} {
		jobWant(t, "output", processRun(t, h, c, req), processResult{stdout: want, exit: "code 0"})
	}

	truth := []string{"true"}
	for want, req := range map[string]*proto.ExecRequest{
		"argv must begin with a program":        {},
		`exec "missing": no such file`:          {Argv: []string{"missing"}},
		`exec "/etc/passwd": permission denied`: {Argv: []string{"/etc/passwd"}},
		"NUL":                                   {Argv: []string{"echo", "a\x00b"}},
		"longer than":                           {Argv: []string{"echo", strings.Repeat(long, 11)}},
		"is not KEY=VALUE":                      {Argv: truth, Env: []string{"A"}},
		`enter directory "/missing"`:            {Argv: truth, Dir: new("/missing")},
		`no user "bob"`:                         {Argv: truth, User: new("bob")},
		`no user "4294967295"`:                  {Argv: truth, User: new("4294967295")},
		`no group "crew"`:                       {Argv: truth, User: new("ada:crew")},
		`become user "99999999"`:                {Argv: truth, User: new("99999999")},
		"too large":                             {Argv: truth, Terminal: &proto.TerminalSize{Rows: new(uint32(1 << 16)), Columns: new(uint32(1))}},
	} {
		req.Handle = &c.Handle
		_, err := c.Client.Exec(h.Context(), req)
		jobRefused(t, err, want)
	}
	jobWant(t, "jobs left", len(c.Info().GetJobIds()), 0)
}

func TestProcessEnd(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	signal := func(job uint32, sig syscall.Signal, group bool) error {
		return c.Client.Signal(h.Context(), &proto.SignalRequest{Handle: &c.Handle, JobId: &job, Signal: new(uint32(sig)), Group: &group})
	}
	awaitNoSleeper := func() {
		harness.WaitFor(t, "the end of the group", func() bool { return c.Run("grep -lx sleep /proc/*/comm").Stdout == "" })
	}
	jobWant(t, "code", processRun(t, h, c, &proto.ExecRequest{Argv: processShell("echo err >&2; exit 255")}), processResult{stderr: "err\n", exit: "code 255"})
	jobWant(t, "in time", processRun(t, h, c, &proto.ExecRequest{Argv: []string{"true"}, TimeoutMs: new(uint64(1<<64 - 1))}).exit, "code 0")
	jobWant(t, "too slow", processRun(t, h, c, &proto.ExecRequest{Argv: processShell("sleep 1000 & wait"), TimeoutMs: new(uint64(200))}).exit, "signal 9, timed out")
	awaitNoSleeper()

	job := processStart(t, h, c, &proto.ExecRequest{Argv: processShell("trap 'touch /tmp/usr1' USR1; sleep 1000 & touch /tmp/up; until wait $!; do :; done")})
	processAwaitFile(c, "/tmp/up")
	jobRefused(t, signal(job, 65, false), "no signal 65")
	mustDo(t, signal(job, syscall.SIGUSR1, false))
	processAwaitFile(c, "/tmp/usr1")
	jobWant(t, "the child is spared", c.Run("grep -qx sleep /proc/*/comm").Status, 0)
	mustDo(t, signal(job, syscall.SIGTERM, true))
	jobAwaitEnd(t, c, job)
	mustDo(t, signal(job, syscall.SIGKILL, false))
	jobWant(t, "signalled", processWait(t, h, c, job).exit, "signal 15")
	awaitNoSleeper()
	jobRefused(t, signal(job, syscall.SIGKILL, false), "no such job")

	script := c.Spawn("exec sleep 1000")
	mustDo(t, signal(script, syscall.SIGHUP, false))
	jobWant(t, "a script", processWait(t, h, c, script).exit, "signal 1")
	link := c.Link(processStart(t, h, c, &proto.ExecRequest{Argv: processShell("echo linked; exit 3")}))
	jobWant(t, "Link to a process", fmt.Sprint(link.GetExitStatus(), link.GetStdout()), "3linked\n")
}

func TestProcessPipesMoreThanAnyLimit(t *testing.T) {
	h := harness.Start(t, harness.Set("server.job_output_limit", 1000))
	c := h.Create(nil)
	job := processStart(t, h, c, &proto.ExecRequest{Argv: []string{"cat"}, Stdin: new(true)})
	sent, received := sha256.New(), sha256.New()
	fed := make(chan error, 1)
	go func() {
		input := c.Client.Input(h.Context(), c.Handle, job)
		_, err := io.CopyBuffer(io.MultiWriter(input, sent), io.LimitReader(rand.NewChaCha8([32]byte{}), 30<<20+17), make([]byte, 777_777))
		fed <- errors.Join(err, input.Close())
	}()
	exit := must(c.Client.Attach(h.Context(), c.Handle, job, &client.Output{Stdout: received}))(t)
	mustDo(t, <-fed)
	jobWant(t, "code", exit.GetCode(), 0)
	jobWant(t, "the same bytes", bytes.Equal(sent.Sum(nil), received.Sum(nil)), true)

	deaf := processStart(t, h, c, &proto.ExecRequest{Argv: processShell("head -c 10 >/dev/null; exec sleep 1000 <&-"), Stdin: new(true)})
	for _, job := range []uint32{deaf, c.Spawn("sleep 1000")} {
		_, err := c.Client.Input(h.Context(), c.Handle, job).Write(make([]byte, 1<<20))
		jobWant(t, "input that is not taken", errors.Is(err, io.ErrClosedPipe), true)
	}
}

func TestProcessWaitsForItsReaderAcrossRestarts(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	const first, lines, width = 10_000_000, 3_000_000, 9
	job := processStart(t, h, c, &proto.ExecRequest{
		Argv: processShell(fmt.Sprintf("seq %d %d; read word; echo $word >&2", first, first+lines-1)), Stdin: new(true),
	})
	// 8 MiB are spooled, and seq then fills its pipe.
	c.Output(`until grep -qs '^wchar: \(8[4-9]\|9.\).....$' /proc/$(pidof seq)/io && grep -qs '^State:.S' /proc/$(pidof seq)/status; do sleep 0.02; done`)

	var stdout, stderr bytes.Buffer
	out := &client.Output{Stdout: &processHangUp{&stdout, 13 << 20}, Stderr: &stderr}
	_, err := c.Client.Attach(h.Context(), c.Handle, job, out)
	jobWant(t, "the first Attach", errors.Is(err, io.ErrShortWrite), true)
	h.Kill()
	h.Start()

	must(io.WriteString(c.Client.Input(h.Context(), c.Handle, job), "after\n"))(t)
	out.Stdout = &stdout
	must(c.Client.Attach(h.Context(), c.Handle, job, out))(t)
	jobWant(t, "stderr", stderr.String(), "after\n")
	jobWant(t, "length", stdout.Len(), lines*width)
	for line := 0; line < stdout.Len()/width && !t.Failed(); line += 997 {
		jobWant(t, "line", string(stdout.Bytes()[line*width:][:width]), fmt.Sprintln(first+line))
	}
}

// processHangUp is a buffer that refuses writes once it holds enough.
type processHangUp struct {
	buffer *bytes.Buffer
	enough int
}

func (w *processHangUp) Write(p []byte) (int, error) {
	if w.buffer.Len() >= w.enough {
		return 0, io.ErrShortWrite
	}
	return w.buffer.Write(p)
}

func TestProcessTimesOutWhileTheServerIsDown(t *testing.T) {
	h := harness.Start(t, harness.Set("server.warm_containers", 0))
	c := h.Create(nil)
	job := processStart(t, h, c, &proto.ExecRequest{Argv: []string{"sleep", "1000"}, TimeoutMs: new(uint64(500))})
	h.Kill()
	harness.WaitFor(t, "only init to be left", func() bool { return len(h.Procs()) == 1 })
	h.Start()
	jobWant(t, "exit", processWait(t, h, c, job).exit, "signal 9, timed out")
}

func TestAttachToDiscardedOutput(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	job := must(c.Client.Spawn(h.Context(), &proto.SpawnRequest{Handle: &c.Handle, DiscardOutput: new(true), Script: new("head -c 20000000 /dev/zero; echo end")}))(t)
	jobAwaitEnd(t, c, job)
	var tail bytes.Buffer
	out := &client.Output{Stdout: &tail}
	must(c.Client.Attach(h.Context(), c.Handle, job, out))(t)
	jobWant(t, "offset", out.StdoutOffset, 20000004)
	jobWant(t, "the last MiB, not all", tail.Len() >= 1<<20 && tail.Len() < 20000000 && strings.HasSuffix(tail.String(), "end\n"), true)
}

func TestAttachWithoutWaitingOrForgetting(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	job := c.Spawn("echo one\n" + jobGate + "echo two; exit 3")
	conn := h.Connect()
	peek := func(keep bool) (output string, last *proto.AttachResponse) {
		conn.Send(&proto.AttachRequest{Handle: &c.Handle, JobId: &job, NoWait: new(true), Keep: &keep})
		for {
			if last = conn.Receive().(*proto.AttachResponse); last.Exit != nil || last.GetRunning() {
				return output, last
			}
			output += string(last.GetStdout())
		}
	}
	harness.WaitFor(t, "the first line", func() bool { output, last := peek(false); return output == "one\n" && last.GetRunning() })
	jobOpenGate(c)
	jobAwaitEnd(t, c, job)
	for _, keep := range []bool{true, false} {
		output, last := peek(keep)
		jobWant(t, "an ended job", fmt.Sprint(output, last.GetExit().GetCode()), "one\ntwo\n3")
	}
	mustRefuse(t, conn.Call(&proto.AttachRequest{Handle: &c.Handle, JobId: &job}), "no such job")
}

func TestProcessTerminal(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	start := func(script string) uint32 {
		size := &proto.TerminalSize{Rows: new(uint32(24)), Columns: new(uint32(80))}
		return processStart(t, h, c, &proto.ExecRequest{Argv: processShell(script), Terminal: size})
	}
	jobWant(t, "a terminal", processWait(t, h, c, start(`stty size; echo $TERM >&2; stat -c %U $(tty) >/dev/tty`)),
		processResult{stdout: "24 80\r\nxterm\r\nvcap\r\n", exit: "code 0"})
	jobWant(t, "output up to the exit", len(processWait(t, h, c, start("head -c 300000 /dev/zero")).stdout), 300000)

	job := start("trap 'stty size; exit' WINCH; touch /tmp/sized; while :; do sleep 0.02; done")
	processAwaitFile(c, "/tmp/sized")
	h.Restart()
	mustDo(t, c.Client.Resize(h.Context(), c.Handle, job, 50, 132))
	jobWant(t, "resized", processWait(t, h, c, job).stdout, "50 132\r\n")

	job = start("stty -echo; touch /tmp/quiet; wc -c")
	processAwaitFile(c, "/tmp/quiet")
	input := c.Client.Input(h.Context(), c.Handle, job)
	must(io.WriteString(input, strings.Repeat("123456789\n", 20000)+"end"))(t)
	mustDo(t, input.Close())
	jobWant(t, "typed input", processWait(t, h, c, job).stdout, "200003\r\n")

	job = start("exec sleep 1000")
	must(io.WriteString(c.Client.Input(h.Context(), c.Handle, job), "\x03"))(t)
	jobWant(t, "interrupted", processWait(t, h, c, job).exit, "signal 2")
	jobRefused(t, c.Client.Resize(h.Context(), c.Handle, c.Spawn("sleep 1000"), 1, 1), "has no terminal")
}
