package server

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// orderPatience bounds the wait for earlier requests, because one that hangs must
// not keep its container from being destroyed.
const orderPatience = 2 * time.Second

// backlogPatience is shorter, because a flood of new connections never lets up.
const backlogPatience = orderPatience / 10

// Connections run in parallel, so a request can overtake one that another
// connection sent first. The original server took them in the order of arrival,
// and clients rely on that where it matters: a Run that was sent before a Destroy
// gets its job's status. So a request that closes a container to jobs first waits
// for the other connections' requests for that container to take effect.

// A turn is the request that a connection is serving.
type turn struct {
	// handle is empty if the request is not for a container.
	handle string
	// waiting means that the request has taken effect, and now waits for something.
	waiting atomic.Bool
}

// begin makes the request known to other connections, and waits for theirs if it must.
func (x *request) begin(req proto.Payload) {
	spec, t := requests.For(req), &turn{}
	if spec.Target == requests.Container {
		t.handle = requests.Handle(req)
	}
	t.waiting.Store(spec.EndsJobs) // Two such requests must not wait for each other.
	x.turn.Store(t)
	x.begun.Add(1)
	if !spec.EndsJobs {
		return
	}
	deadline := time.Now().Add(orderPatience)
	// Only the requests of the same owner count, so that one cannot hold up another.
	socket := x.server.restricted
	if !x.restricted() {
		socket = x.server.socket
	}
	waitWhile(time.Now().Add(backlogPatience), socket.hasNewClient)
	for _, other := range x.server.registry.openConnections() {
		if other.owner != x.owner {
			continue
		}
		begun := other.begun.Load()
		waitWhile(deadline, func() bool { return other.begun.Load() == begun && other.isAboutToBegin() })
		if theirs := other.turn.Load(); theirs != nil && theirs.handle == t.handle {
			waitWhile(deadline, func() bool { return other.turn.Load() == theirs && !theirs.waiting.Load() })
		}
	}
}

func waitWhile(deadline time.Time, condition func() bool) {
	for pause := 20 * time.Microsecond; condition() && time.Now().Before(deadline); pause = min(2*pause, 5*time.Millisecond) {
		time.Sleep(pause)
	}
}

// isAboutToBegin reports whether the connection serves no request and has one on
// the way. It looks at the stages in the order that input passes them, so that it
// cannot miss a request that moves on meanwhile.
func (c *connection) isAboutToBegin() bool {
	if c.turn.Load() != nil || c.open.Err() != nil {
		return false
	}
	arrived := c.queuedInKernel(unix.SIOCINQ) || c.input.receiving.Load() || !c.input.buffer.isStarved()
	// A client that has not read its last reply may never do so.
	return arrived && !c.queuedInKernel(unix.SIOCOUTQ)
}

func (c *connection) queuedInKernel(queue uint) (queued bool) {
	if c.socket != nil {
		_ = c.socket.Control(func(fd uintptr) {
			bytes, _ := unix.IoctlGetInt(int(fd), queue)
			queued = bytes > 0
		})
	}
	return queued
}
