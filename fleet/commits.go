package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/proto"
)

// A pin says that a container can be made on only one host, and why.
type pin struct{ host, because string }

// narrow returns the pinned host alone, if it can take a container. The zero pin allows all.
func (p pin) narrow(up []records.Candidate) ([]records.Candidate, error) {
	refusal := func(kind fault.Kind, state string) error {
		return kind.New(fmt.Sprintf("%s is on host %q, which is %s", p.because, p.host, state), "see: wardenctl fleet status")
	}
	switch i := slices.IndexFunc(up, func(h records.Candidate) bool { return h.Name == p.host }); {
	case p.host == "":
		return up, nil
	case i < 0:
		return nil, refusal(fault.Unavailable, "down")
	case up[i].Cordoned:
		return nil, refusal(fault.Exhausted, "cordoned")
	case freeSlots(up[i]) <= 0:
		return nil, refusal(fault.Exhausted, "full")
	default:
		return up[i : i+1], nil
	}
}

// pinToCommit finds the host that has the newest commit of a name. Any other rootfs pins nothing.
func (c *Client) pinToCommit(ctx context.Context, rootfs string) (found pin, err error) {
	if !feature.IsCommit(rootfs) {
		return found, nil
	}
	answers, err := askAll[*proto.ListImagesResponse](ctx, c, &proto.ListImagesRequest{})
	if err != nil {
		return found, err
	}
	var newest int64
	var silent error
	for _, a := range answers {
		silent = errors.Join(silent, a.err)
		for _, image := range a.response.GetImages() {
			if image.GetReference() == strings.TrimSuffix(rootfs, ":latest") && image.GetPulledAt() > newest {
				newest, found = image.GetPulledAt(), pin{a.host, fmt.Sprintf("image %q", rootfs)}
			}
		}
	}
	switch {
	case found.host != "":
		return found, nil
	case silent != nil:
		return found, fmt.Errorf("image %.200q is on no host that answers: %w", rootfs, silent)
	}
	return found, &client.Error{
		Message: fmt.Sprintf("image %.200q not found on any host", rootfs), Advice: `"wardenctl image list" shows the stored images`,
		Code: string(fault.NotFound), Subject: string(fault.Image),
	}
}

// Clone makes a copy of a container on that container's host, unless it is
// cordoned. The new handle is unique in the fleet, as with [Client.Create].
func (c *Client) Clone(ctx context.Context, request *proto.CloneRequest) (response *proto.CloneResponse, err error) {
	original, err := c.Host(ctx, request.GetHandle())
	if err != nil {
		return nil, err
	}
	// The host reports the memory limit that the clone inherits as soon as it is made.
	wanted := &proto.CreateRequest{Handle: request.NewHandle, Limits: request.Limits}
	where := pin{original.Name, fmt.Sprintf("container %q", request.GetHandle())}
	err = c.onHostWithin(ctx, affinity{pin: where}, wanted, spread{}, func(host *client.Client, named *proto.CreateRequest) (err error) {
		placed := protobuf.CloneOf(request)
		placed.NewHandle = named.Handle
		response, err = host.Clone(ctx, placed)
		return err
	})
	return response, err
}
