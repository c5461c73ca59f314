package container

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

const (
	maxPortName = 256
	// serveRetry spaces out the attempts while iptables fails.
	serveRetry = time.Second
)

// A membership keeps the firewall in step with whether a container is fit to serve.
type membership struct {
	mu sync.Mutex // is held from a decision until the firewall has it
	// pending is set while a review waits for mu, so that an init whose status
	// flaps cannot queue more.
	pending atomic.Bool
}

// AroundSharePort keeps other changes out.
func (h hooks) AroundSharePort(_ *proto.SharePortRequest, _ *proto.SharePortResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoSharePort joins, opens or closes a port, and returns once the firewall agrees.
func (h hooks) DoSharePort(req *proto.SharePortRequest, res *proto.SharePortResponse) error {
	c := h.c
	if req.Name != nil || req.HostPort != nil || req.ContainerPort != nil {
		if err := c.joinPort(req); err != nil {
			return err
		}
	}
	if c.snapshot().SharedPort == nil {
		return fault.NotFound.Of(fault.Port).New("the container shares no port", "give name, host_port and container_port")
	}
	port := *c.snapshot().SharedPort
	if req.Open != nil && req.GetOpen() != port.Open {
		port.Open = req.GetOpen()
		if err := c.record.commit(setSharedPort(port)); err != nil {
			return err
		}
	}
	if err := c.updateServing(); err != nil {
		return err
	}
	if res.Port = c.describeSharedPort(); port.Open {
		return nil
	}
	connections, err := c.machine.Connections()
	res.Connections = new(uint32(connections))
	return err
}

func (c *instance) joinPort(req *proto.SharePortRequest) error {
	host, hostErr := parsePort(req.GetHostPort())
	container, containerErr := parsePort(req.GetContainerPort())
	if err := cmp.Or(hostErr, containerErr); err != nil {
		return err
	}
	if length := len(req.GetName()); length == 0 || length > maxPortName {
		return fault.Invalid.Of(fault.Port).Errorf("a shared port's name must have 1 to %d bytes", maxPortName)
	}
	port := depot.SharedPort{Name: depot.Text(req.GetName()), Host: host, Container: container}
	if held := c.snapshot().SharedPort; held != nil {
		if port.Open = held.Open; port != *held {
			return fault.AlreadyExists.Of(fault.Port).Errorf("the container shares port %d already, and can share only one", held.Host)
		}
		return nil
	}
	if err := c.machine.JoinPort(port); err != nil {
		return err
	}
	err := c.record.commit(setSharedPort(port))
	if err != nil {
		c.machine.LeavePort()
	}
	return err
}

func setSharedPort(port depot.SharedPort) edit {
	return func(s *depot.Snapshot) error {
		if !state(s.State).stored() {
			return errDestroyed
		}
		s.SharedPort = &port
		return nil
	}
}

// updateServing has the firewall send the container new connections if and only if
// it is fit to serve. If that fails, it is tried again in the background.
func (c *instance) updateServing() error {
	if c.snapshot().SharedPort == nil {
		return nil
	}
	c.membership.mu.Lock()
	defer c.membership.mu.Unlock()
	c.membership.pending.Store(false)
	err := c.machine.Serve(c.fitToServe())
	if err != nil && c.lifetime.Err() == nil {
		time.AfterFunc(serveRetry, c.reviewServing)
	}
	return err
}

// reviewServing is updateServing for callers that must not wait.
func (c *instance) reviewServing() {
	if c.snapshot().SharedPort != nil && !c.membership.pending.Swap(true) {
		go c.awaitServing()
	}
}

// reviewServingOnceReported covers a status that the last server recorded and never
// acted on. Init's report of it is no change, and so sets off no review.
func (c *instance) reviewServingOnceReported() {
	if jobs := c.machine.Jobs(); c.snapshot().SharedPort != nil {
		go func() {
			if jobs.Ready(c.lifetime) == nil {
				c.reviewServing()
			}
		}()
	}
}

// awaitServing is updateServing for callers that go on even if it fails.
func (c *instance) awaitServing() { c.warn("update the shared port", c.updateServing()) }

func (c *instance) fitToServe() bool {
	s := c.snapshot()
	if !s.SharedPort.Open || state(s.State) != active || s.NeedsBoot || s.Main == nil || c.machine.Jobs() == nil {
		return false
	}
	job, err := c.machine.Jobs().Job(s.Main.Job)
	if err != nil {
		return false
	}
	status := job.Status()
	if status.Since.IsZero() {
		return c.machine.Serving() // Init has yet to report to this server.
	}
	return status.State == supervisor.StateRunning && (s.Main.Health == nil || status.Health == supervisor.HealthHealthy)
}

// describeSharedPort returns nil for a container that shares none.
func (c *instance) describeSharedPort() *proto.SharedPort {
	port := c.snapshot().SharedPort
	if port == nil {
		return nil
	}
	return &proto.SharedPort{
		Name: new(string(port.Name)), HostPort: new(uint32(port.Host)), ContainerPort: new(uint32(port.Container)),
		Open: new(port.Open), Serving: new(c.machine.Serving()),
	}
}
