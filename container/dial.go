package container

import (
	"context"
	"errors"
	"fmt"
	"math"
	"syscall"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// dialTimeout bounds the wait on a server whose backlog is full.
const dialTimeout = 10 * time.Second

// BeforeDial refuses a container that is not active, and a port that cannot exist.
func (h hooks) BeforeDial(req *proto.DialRequest, _ *proto.DialResponse) error {
	if port := req.GetPort(); port == 0 || port > math.MaxUint16 {
		return fault.Invalid.Of(fault.Port).Errorf("port %d is out of range: ports go from 1 to 65535", port)
	}
	return h.c.require(active)
}

// DoDial connects to a port in the container, and has the client's connection
// joined to it once the reply is sent.
func (h hooks) DoDial(req *proto.DialRequest, _ *proto.DialResponse) error {
	ctx, cancel := context.WithTimeout(h.peer.UntilDrain(), dialTimeout)
	defer cancel()
	conn, err := h.c.machine.Dial(ctx, uint16(req.GetPort()))
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return fault.Unavailable.Of(fault.Port).Errorf("nothing listens on TCP port %d in the container", req.GetPort())
	case err != nil:
		return fmt.Errorf("connect to port %d in the container: %w", req.GetPort(), err)
	}
	h.peer.Tunnel(h.c.lifetime, conn)
	return nil
}
