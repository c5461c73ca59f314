package ctl

import (
	"context"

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
