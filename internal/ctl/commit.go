package ctl

import (
	"context"
	"errors"

	"github.com/warden/warden/proto"
)

// refineCommit prints only the reference, which a script can pass to create.
func (s *session) refineCommit(c *requestCommand, request *proto.CommitRequest) {
	c.labelArguments(&request.Labels, "give the image the label `KEY=VALUE`; repeatable", false)
	c.perform = func(ctx context.Context) error {
		response, err := ask[*proto.CommitResponse](ctx, s, request)
		switch {
		case err != nil:
			return err
		case s.json:
			return s.printResponse(response.GetImage())
		default:
			return s.printLines([]string{response.GetImage().GetReference()})
		}
	}
}

// refineClone takes those of create's short forms that apply.
func (s *session) refineClone(c *requestCommand, request *proto.CloneRequest) {
	bindLimitAliases(c.Flags())
	ports, rules := bindPublish(c.Flags()), bindNetOut(c.Flags())
	c.labelArguments(&request.Labels, labelHelp, false)
	labels := c.rest
	c.rest = func(arguments []string) error {
		request.NetOut = append(request.NetOut, rules()...)
		return errors.Join(labels(arguments), appendParsed(&request.Mappings, *ports, parseMapping))
	}
	c.perform = func(ctx context.Context) error {
		response, err := ask[*proto.CloneResponse](ctx, s, request)
		if err != nil {
			return err
		}
		if !s.json {
			if response.Warning != nil {
				s.notef("Warning: %s.", response.GetWarning())
			}
			response.ContainerId, response.Warning = nil, nil // scripts take the only line for the handle
		}
		return s.printResponse(response)
	}
}
