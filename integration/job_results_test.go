//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestJobOutcomes(t *testing.T) {
	h := harness.Start(t, harness.Set("server.job_output_limit", 1000), harness.Set("server.warm_containers", 0))
	c := h.Create(nil)
	describe := func(exit *proto.ExitStatus) string { return fmt.Sprint(exit.GetOutcome(), " ", exit.GetCode()) }
	attach := func(job uint32, out *client.Output) string {
		return describe(must(c.Client.Attach(h.Context(), c.Handle, job, out))(t))
	}
	for script, want := range map[string]string{
		"true": "EXITED 0", "exit 255": "EXITED 255", "exit 137": "EXITED 137", "kill -9 $$": "SIGNALED 137", "exec yes": "OUTPUT_LIMIT 137",
	} {
		jobWant(t, "Run", describe(must(c.Client.Run(h.Context(), &proto.RunRequest{Handle: &c.Handle, Script: &script}))(t).GetExit()), want)
		jobWant(t, "Link", describe(c.Link(c.Spawn(script)).GetExit()), want)
		jobWant(t, "Stream", describe(must(c.Client.Stream(h.Context(), c.Handle, c.Spawn(script), nil, nil))(t).GetExit()), want)
		jobWant(t, "Attach", attach(c.Spawn(script), &client.Output{}), want)
	}
	slow := &proto.ExecRequest{Argv: []string{"sleep", "1000"}, TimeoutMs: new(uint64(1))}
	jobWant(t, "a timeout", attach(processStart(t, h, c, slow), &client.Output{}), "TIMED_OUT 124")

	original := h.Connect()
	run := original.Call(&proto.RunRequest{Handle: &c.Handle, Script: new("kill -9 $$")}).(*proto.RunResponse)
	jobWant(t, "Run without the feature", run.GetExitStatus() == 255 && run.Exit == nil, true)
	exit := original.Call(&proto.AttachRequest{Handle: &c.Handle, JobId: new(processStart(t, h, c, slow))}).(*proto.AttachResponse).GetExit()
	jobWant(t, "Attach without the feature", exit.GetTimedOut() && exit.Code == nil && exit.Outcome == nil, true)

	running := c.Spawn("exec sleep 1000")
	jobWant(t, "running", attach(running, &client.Output{NoWait: true}), "RUNNING 0")
	jobWant(t, "running, in JSON", h.Ctl("attach", "--no_wait", "--json", c.Handle, fmt.Sprint(running)).Stdout,
		`{"exit":{"outcome":"RUNNING"},"running":true,"stdout":"","stderr":""}`+"\n")
	mustDo(t, syscall.Kill(initPid(t, h), syscall.SIGKILL))
	jobWant(t, "init's death", attach(running, &client.Output{}), "LOST 255")

	c = h.Create(nil)
	initLimitMemory(t, h, c, 16<<20)
	hog := c.Spawn("exec tail /dev/zero")
	jobWant(t, "a memory hog", attach(hog, &client.Output{Keep: true}), "OUT_OF_MEMORY 137")
	h.Restart(harness.Set("server.disabled_features", []string{"job-details"}))
	jobWant(t, "Attach to an older server", attach(hog, &client.Output{Keep: true}), "SIGNALED 137")
	jobWant(t, "Link to an older server", describe(c.Link(hog).GetExit()), "UNKNOWN 255")
}

func TestWhatAClientIsToldOfAJobIsTrue(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	rounds := 150
	if harness.InGuest() {
		rounds = 10
	}
	first, second := h.Connect(), h.Connect()

	t.Run("a delivered job is gone", func(*testing.T) {
		for round := range rounds {
			job := c.Spawn("")
			first.Call([]proto.Payload{
				&proto.LinkRequest{Handle: &c.Handle, JobId: &job},
				&proto.StreamRequest{Handle: &c.Handle, JobId: &job},
				&proto.AttachRequest{Handle: &c.Handle, JobId: &job},
			}[round%3])
			mustRefuse(t, second.Call(&proto.LinkRequest{Handle: &c.Handle, JobId: &job}), "no such job")
		}
	})
	t.Run("a reader that stalls leaves the job to others", func(t *testing.T) {
		job := c.Spawn("head -c 4000000 /dev/zero")
		stalled := must(h.Dial("unix", h.Socket))(t)
		defer func() { _ = stalled.Close() }()
		mustDo(t, proto.Write(stalled, &proto.LinkRequest{Handle: &c.Handle, JobId: &job}))
		must(stalled.Read(make([]byte, 1)))(t)
		jobWant(t, "output", len(c.Link(job).GetStdout()), 4000000)
	})
	t.Run("a job has ended by its exit event", func(t *testing.T) {
		events := h.Connect()
		events.Call(&proto.EventsRequest{Handle: &c.Handle})
		for range rounds {
			job := c.Spawn("")
			event := events.Receive().(*proto.EventsResponse)
			jobWant(t, "event", fmt.Sprint(event.GetJobId(), event.GetExit().GetOutcome()), fmt.Sprint(job, " EXITED"))
			last := first.Call(&proto.AttachRequest{Handle: &c.Handle, JobId: &job, NoWait: new(true)}).(*proto.AttachResponse)
			jobWant(t, "running", last.GetRunning(), false)
		}
	})
}

func TestPausedContainerAnswersForItsJobs(t *testing.T) {
	h := harness.Start(t, harness.Set("logging.level", "debug"))
	c := h.Create(nil)
	size := &proto.TerminalSize{Rows: new(uint32(24)), Columns: new(uint32(80))}
	job := processStart(t, h, c, &proto.ExecRequest{Argv: processShell("stty -echo; touch /tmp/up; read line; echo $line $(stty size)"), Terminal: size})
	processAwaitFile(c, "/tmp/up")
	piped := startCtl(t, h, "exec", c.Handle, "sh", "-c", "touch /tmp/piped; read status; exit $status")
	processAwaitFile(c, "/tmp/piped")
	ended := c.Spawn("exit 3")
	jobAwaitEnd(t, c, ended)
	limitsPause(t, c)
	must(io.WriteString(piped.stdin, "5\n"))(t)
	harness.WaitFor(t, "wardenctl's input to be refused", func() bool { return strings.Contains(h.Log(), "current state is 'paused'") })

	for _, restart := range []func(){func() {}, func() { h.Restart() }} {
		restart()
		_, inputErr := io.WriteString(c.Client.Input(h.Context(), c.Handle, job), "refused\n")
		_, execErr := c.Client.Exec(h.Context(), &proto.ExecRequest{Handle: &c.Handle, Argv: []string{"true"}})
		for i, err := range []error{
			inputErr, execErr,
			c.Client.Input(h.Context(), c.Handle, job).Close(),
			c.Client.Resize(h.Context(), c.Handle, job, 1, 1),
			c.Client.Signal(h.Context(), &proto.SignalRequest{Handle: &c.Handle, JobId: &job, Signal: new(uint32(syscall.SIGKILL))}),
		} {
			if !errors.Is(err, client.ErrWrongState) {
				t.Errorf("request %d: %v", i, err)
			}
		}
		conn, out := h.Connect(), harness.TempDir(t)
		mustRefuse(t, conn.Call(&proto.CopyInRequest{Handle: &c.Handle, SrcPath: &out, DstPath: new("/tmp")}), "'paused'")
		for _, request := range []proto.Payload{
			&proto.InfoRequest{Handle: &c.Handle}, &proto.BulkInfoRequest{}, &proto.FeaturesRequest{},
			&proto.CopyOutRequest{Handle: &c.Handle, SrcPath: new("/tmp/up"), DstPath: &out},
			&proto.GetFilesRequest{Handle: &c.Handle, Path: new("/tmp/up")},
		} {
			if refusal, refused := h.Connect().Call(request).(*proto.ErrorResponse); refused {
				t.Errorf("%T: %v", request, refusal)
			}
		}
		exit := must(c.Client.Attach(h.Context(), c.Handle, job, &client.Output{NoWait: true}))(t)
		jobWant(t, "a look at a running job", exit.GetOutcome(), proto.ExitStatus_RUNNING)
		exit = must(c.Client.Attach(h.Context(), c.Handle, ended, &client.Output{Keep: true}))(t)
		jobWant(t, "an ended job", exit.GetCode(), 3)
	}
	jobWant(t, "Link to an ended job", c.Link(ended).GetExitStatus(), 3)

	limitsCall[*proto.ResumeResponse](t, c, &proto.ResumeRequest{Handle: &c.Handle})
	must(io.WriteString(c.Client.Input(h.Context(), c.Handle, job), "taken\n"))(t)
	jobWant(t, "the job", processWait(t, h, c, job), processResult{stdout: "taken 24 80\r\n", exit: "code 0"})
	piped.exits(5)
}
