package ctl

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

func (s *session) stop(ctx context.Context, request proto.Payload) error {
	response, err := ask[*proto.StopResponse](ctx, s, request)
	if err != nil {
		return err
	}
	if s.json {
		return s.printResponse(response)
	}
	s.mentionKill(requests.Handle(request), response)
	return nil
}

func (s *session) mentionKill(handle string, response *proto.StopResponse) {
	if response.GetKilled() {
		s.notef("wardenctl: %s did not stop in time and was killed; --timeout gives it longer", quoteWord(handle))
	}
}

func (s *session) restartCommand() *cobra.Command {
	request := &proto.StopRequest{}
	cmd := &cobra.Command{
		Use:     "restart HANDLE",
		Short:   "Stop a container and start it again",
		Example: examples("restart db", "restart web db --timeout 1m"),
		GroupID: groupContainers,
	}
	c := &requestCommand{Command: cmd, request: request, send: s.restart}
	fields := fieldsNamed(request, "handle", "kill", "timeout")
	bindFields(cmd.Flags(), nil, "", fields, request.ProtoReflect)
	c.positional = fields[:1]
	c.perform = func(ctx context.Context) error { return s.restart(ctx, request) }
	s.forSeveralHandles(c)
	cmd.ValidArgsFunction = s.completeArguments(c, true)
	cmd.RunE = func(cmd *cobra.Command, arguments []string) error {
		if err := c.complete(arguments); err != nil {
			return usageError(cmd, err)
		}
		return c.perform(cmd.Context())
	}
	return cmd
}

func (s *session) restart(ctx context.Context, stop proto.Payload) error {
	handle := requests.Handle(stop)
	host, err := s.host(ctx, handle)
	if err != nil {
		return err
	}
	// Nothing is stopped that could not be started again.
	hello, err := host.Hello(ctx)
	if err != nil {
		return err
	} else if !feature.FromWire(hello.GetSupported()).Has(feature.Start) {
		return feature.Unsupported(feature.Of(feature.Start), "the server lacks it")
	}
	if info, _ := host.Info(ctx, handle); info.GetMain().GetRemove() { // Stop reports a failure.
		return fault.WrongState.New(quoteWord(handle)+" was launched with --rm, so stopping it would destroy it", "launch it again instead")
	}
	stopped, err := host.Do(ctx, stop)
	if err != nil {
		return err
	}
	s.mentionKill(handle, stopped.(*proto.StopResponse)) // the client checks a response's type
	started, err := host.Do(ctx, &proto.StartRequest{Handle: &handle})
	if err != nil {
		return err
	}
	return s.printResponse(started)
}
