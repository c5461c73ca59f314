package app

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

// A Create goes on after its client is killed, and holds its handle meanwhile.
const orphanPatience, orphanPoll = 20 * time.Second, 100 * time.Millisecond

// phaseLabel is package dea's. An instance has none until it has started.
const phaseLabel = "app.phase"

// placer is the hosts as the agent that starts one instance sees them.
type placer struct {
	Hosts
	placement Placement
	handle    string
	labels    map[string]int
	// locked means that nobody else is starting instances of the app.
	locked bool
}

func (p placer) Create(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
	request.Handle = &p.handle
	for key, number := range p.labels {
		request.Labels = append(request.Labels, &proto.Label{Key: &key, Value: new(strconv.Itoa(number))})
	}
	for deadline := time.Now().Add(orphanPatience); ; {
		created, err := p.Place(ctx, request, p.placement)
		switch {
		case errors.Is(err, client.ErrDenied) && request.Limits.DiskInodes != nil:
			request.Limits.DiskInodes = nil // The restricted socket takes no such limit.
		case errors.Is(err, client.ErrHandleTaken) && p.locked && time.Now().Before(deadline) && p.clearOrphan(ctx):
			if err := sleep(ctx, orphanPoll); err != nil {
				return nil, err
			}
		default:
			return created, err
		}
	}
}

// clearOrphan destroys the container with the handle if a killed command asked for it
// and it appeared after the survey. It reports whether the handle may become free.
func (p placer) clearOrphan(ctx context.Context) bool {
	server, _, err := p.Locate(ctx, p.handle)
	var info *proto.InfoResponse
	if err == nil {
		info, err = server.Info(ctx, p.handle)
	}
	if err != nil {
		return errors.Is(err, client.ErrUnknownHandle) // It is still being made.
	}
	has := func(key string) bool {
		return slices.ContainsFunc(info.GetLabels(), func(l *proto.Label) bool { return l.GetKey() == key })
	}
	return has(generationLabel) && !has(phaseLabel) && server.WithContainerID(info.GetContainerId()).Destroy(ctx, p.handle) == nil
}
