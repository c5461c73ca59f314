package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/proto"
)

const (
	// parallelAsks is how many hosts are asked at a time.
	parallelAsks = 64
	askTimeout   = 8 * time.Second
)

// An answer is what one member replied, or why it did not.
type answer[R proto.Payload] struct {
	host     string
	response R
	// err says why the host is unreachable, and lost what etcd has placed on it.
	err  error
	lost []string
}

// askAll sends a request to every member. A refusal by any fails the call, and
// so does a silent member whose containers etcd does not know.
func askAll[R proto.Payload](ctx context.Context, c *Client, request proto.Payload) ([]answer[R], error) {
	roster, err := c.store.Roster(ctx)
	if err != nil {
		return nil, err
	}
	if len(roster.Finalized) == 0 {
		return nil, records.ErrNoMembers
	}
	answers := make([]answer[R], len(roster.Hosts))
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(parallelAsks)
	for i, member := range roster.Hosts {
		asking.Go(func() (err error) {
			answers[i], err = askMember[R](ctx, c, member, request)
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	return answers, nil
}

func askMember[R proto.Payload](ctx context.Context, c *Client, member records.Host, request proto.Payload) (a answer[R], err error) {
	a = answer[R]{host: member.Name, err: unreachable(member.Name, errDown)}
	if member.Live != nil {
		var lost bool
		if a.response, lost, a.err = ask[R](ctx, c.host(member.Name, member.Address), request); !lost {
			return a, a.err
		}
	}
	if member.Awaited {
		return a, records.Awaiting(member.Name)
	}
	a.lost, err = c.store.Placed(ctx, member.Name)
	return a, err
}

// ask sends a request that only reads. lost says that the host did not answer.
func ask[R proto.Payload](ctx context.Context, host Host, request proto.Payload) (response R, lost bool, err error) {
	bounded, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	reply, err := host.Client.Do(bounded, request)
	switch {
	case err == nil:
		return reply.(R), false, nil // the client has checked the type
	case ctx.Err() != nil, isRejection(err):
		return response, false, withHostName(host.Name, err)
	case bounded.Err() != nil:
		return response, true, unreachable(host.Name, fmt.Errorf("%w: no answer in %v", client.ErrUnreachable, askTimeout))
	case errors.Is(err, client.ErrUnreachable):
		return response, true, unreachable(host.Name, err)
	case errors.Is(err, client.ErrDisconnected):
		return response, true, unreachable(host.Name, fmt.Errorf("%w: %w", client.ErrUnreachable, err))
	}
	return response, false, err
}
