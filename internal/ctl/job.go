package ctl

import (
	"context"
	"io"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

// run is Spawn and Stream, so that output shows as it comes.
func (s *session) run(ctx context.Context, request *proto.RunRequest) error {
	host, err := s.host(ctx, request.GetHandle())
	if err != nil {
		return err
	}
	j := &job{host: host, handle: request.GetHandle()}
	j.id, err = host.Spawn(ctx, &proto.SpawnRequest{
		Handle: request.Handle, Script: request.Script, Privileged: request.Privileged,
		Rlimits: request.Rlimits, DiscardOutput: request.DiscardOutput, LogTag: request.LogTag,
	})
	if err != nil {
		return err
	}
	return s.forwardingSignals(ctx, j, func(ctx context.Context) error { return s.follow(ctx, j) })
}

func (s *session) stream(ctx context.Context, request *proto.StreamRequest) error {
	host, err := s.host(ctx, request.GetHandle())
	if err != nil {
		return err
	}
	return s.follow(ctx, &job{host: host, handle: request.GetHandle(), id: request.GetJobId()})
}

// follow prints a job's output and exits with its status. JSON is one object, so
// it comes at the end.
func (s *session) follow(ctx context.Context, j *job) error {
	if s.json {
		result, err := j.host.Link(ctx, j.handle, j.id)
		if err != nil {
			return err
		}
		if err := s.printResponse(result); err != nil {
			return err
		}
		return exitStatus(result.GetExitStatus())
	}
	last, err := j.host.Stream(ctx, j.handle, j.id, s.stdout, s.stderr)
	if err != nil {
		return j.explain(err)
	}
	if last.GetExitStatus() == 255 && isTerminal(s.stderr) {
		s.mentionLastEvent(last.GetInfo())
	}
	return exitStatus(last.GetExitStatus())
}

// mentionLastEvent follows a status that says no more than "killed".
func (s *session) mentionLastEvent(info *proto.InfoResponse) {
	if events := info.GetEvents(); len(events) > 0 {
		s.notef("wardenctl: the container is %s, and its last event is: %s", info.GetState(), events[len(events)-1])
	}
}

func (s *session) input(ctx context.Context, request *proto.InputRequest) error {
	return s.sendingInput(ctx, request.GetHandle(), func(host *client.Client, stdin io.Reader) error {
		w := host.Input(ctx, request.GetHandle(), request.GetJobId())
		if _, err := io.Copy(w, stdin); err != nil || !request.GetClose() {
			return err
		}
		return w.Close()
	})
}

// sendingInput runs a command that passes standard input to a container's
// server and has nothing to print.
func (s *session) sendingInput(ctx context.Context, handle string, send func(*client.Client, io.Reader) error) error {
	host, err := s.host(ctx, handle)
	if err != nil {
		return err
	}
	stdin, release, err := interruptible(ctx, s.stdin)
	if err != nil {
		return err
	}
	defer release()
	return s.done(send(host, stdin))
}
