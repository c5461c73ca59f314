package gateway

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/gateway/envd"
	"github.com/warden/warden/proto"
)

// resultLinger is how long the server keeps a command that has ended, for a
// client that was just connecting to it.
const resultLinger = 2 * time.Second

func update(event *envd.ProcessEvent) *envd.ProcessUpdate { return &envd.ProcessUpdate{Event: event} }

// relay announces a command and sends its output until it ends.
func (v *visit) relay(ctx context.Context, c command, out *client.Output, to *stream[envd.ProcessUpdate]) (*proto.ExitStatus, error) {
	send := func(output *envd.ProcessEvent_Output) error {
		return to.send(update(&envd.ProcessEvent{Kind: &envd.ProcessEvent_Data{Data: output}}))
	}
	out.Stdout = writerFunc(func(data []byte) error {
		if c.Terminal {
			return send(&envd.ProcessEvent_Output{Stream: &envd.ProcessEvent_Output_Pty{Pty: data}})
		}
		return send(&envd.ProcessEvent_Output{Stream: &envd.ProcessEvent_Output_Stdout{Stdout: data}})
	})
	out.Stderr = writerFunc(func(data []byte) error {
		return send(&envd.ProcessEvent_Output{Stream: &envd.ProcessEvent_Output_Stderr{Stderr: data}})
	})
	if err := to.begin(
		update(&envd.ProcessEvent{Kind: &envd.ProcessEvent_Start{Start: &envd.ProcessEvent_Started{Pid: c.PID}}}),
		update(&envd.ProcessEvent{Kind: &envd.ProcessEvent_Keepalive{Keepalive: &envd.Empty{}}}),
	); err != nil {
		return nil, err
	}
	return v.attach(ctx, c.job, out)
}

func (v *visit) sendEnd(ctx context.Context, exit *proto.ExitStatus, to *stream[envd.ProcessUpdate]) error {
	end := &envd.ProcessEvent_Ended{ExitCode: -1, Status: "signal: " + syscall.Signal(exit.GetSignal()).String()}
	switch exit.GetOutcome() {
	case proto.ExitStatus_EXITED:
		end.ExitCode, end.Exited, end.Status = int32(exit.GetCode()), true, fmt.Sprint("exit status ", exit.GetCode())
	case proto.ExitStatus_TIMED_OUT:
		return context.DeadlineExceeded
	case proto.ExitStatus_OUT_OF_MEMORY:
		end.Status = "killed: the sandbox ran out of memory"
	default:
		if err := v.endedBy(ctx); err != nil {
			return err
		}
	}
	if end.ExitCode != 0 {
		end.Error = &end.Status
	}
	return to.send(update(&envd.ProcessEvent{Kind: &envd.ProcessEvent_End{End: end}}))
}

// endedBy returns an error if a job was killed along with its sandbox.
func (v *visit) endedBy(ctx context.Context) error {
	s, err := v.entry.load(ctx)
	if err == nil && !s.running() && !s.frozen() {
		return notRunning{errors.New("the sandbox was killed, or paused without its memory")}
	}
	return err
}

// drain reads the output of a command that has lost its client, since the
// command would block otherwise.
func (g *Gateway) drain(s *sandbox, job uint32, out *client.Output) {
	c := g.customers.named(s.customer)
	if c != nil {
		c.api.open.Add(1)
	}
	_, err := s.attach(g.lifetime, job, out)
	for errors.Is(err, client.ErrUnavailable) && g.index.get(s.id) != nil && g.lifetime.Err() == nil {
		_, err = s.attach(g.lifetime, job, out)
	}
	if c != nil {
		c.api.leave()
	}
	g.retire(s, job, out)
}

// retire removes what is left of a command that has ended.
func (g *Gateway) retire(s *sandbox, job uint32, out *client.Output) {
	g.warn("remove a command's label", s, s.removeLabel(g.lifetime, jobLabel(commandLabel, job)))
	if sleep(g.lifetime, resultLinger) && g.index.get(s.id) != nil {
		out.Keep, out.NoWait = false, true
		_, _ = s.attach(g.lifetime, job, out) // If this fails, the server forgets the job in time.
	}
}

// adoptCommands takes up the commands that an earlier gateway started.
func (g *Gateway) adoptCommands(s *sandbox) {
	for _, job := range s.labelledJobs(commandLabel) {
		go g.drain(s, job, &client.Output{Keep: true})
	}
}
