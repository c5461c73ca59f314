package harness

import (
	"cmp"
	"net"
	"strconv"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

// Client returns a new client of the host's server. It works across restarts,
// and holds containers against their grace time until it is closed.
func (h *Host) Client() *client.Client {
	c := client.New(h.Socket)
	h.t.Cleanup(func() { _ = c.Close() })
	return c
}

// A Conn is a bare connection to the server, as the original's clients make:
// it has not said Hello.
type Conn struct {
	net.Conn
	t      TB
	frames *proto.Reader
}

// Connect opens a Conn.
func (h *Host) Connect() *Conn {
	h.t.Helper()
	conn, err := net.Dial("unix", h.Socket)
	must(h.t, err)
	h.t.Cleanup(func() { _ = conn.Close() })
	return &Conn{conn, h.t, proto.NewReader(conn, 1<<30)}
}

// Send writes requests and does not wait for their replies.
func (c *Conn) Send(requests ...proto.Payload) {
	c.t.Helper()
	must(c.t, c.SetWriteDeadline(time.Now().Add(Patience())))
	for _, request := range requests {
		must(c.t, proto.Write(c, request))
	}
}

// TryReceive reads one reply. A refusal is a *proto.ErrorResponse, not an error.
func (c *Conn) TryReceive() (proto.Payload, error) {
	if err := c.SetReadDeadline(time.Now().Add(Patience())); err != nil {
		return nil, err
	}
	message, err := c.frames.Read()
	if err != nil {
		return nil, err
	}
	return message.Response()
}

// Receive is TryReceive on a connection that must stay open.
func (c *Conn) Receive() proto.Payload {
	c.t.Helper()
	reply, err := c.TryReceive()
	must(c.t, err)
	return reply
}

// Call sends a request and returns the next reply.
func (c *Conn) Call(request proto.Payload) proto.Payload {
	c.t.Helper()
	c.Send(request)
	return c.Receive()
}

// A Container is shorthand for requests that must succeed.
type Container struct {
	Handle string
	// Client is the client that made the container.
	Client *client.Client
	host   *Host
}

// Create makes a container. A nil request asks for the defaults.
func (h *Host) Create(request *proto.CreateRequest) *Container {
	h.t.Helper()
	c := h.Client()
	created, err := c.Create(h.ctx, cmp.Or(request, new(proto.CreateRequest)))
	must(h.t, err)
	return &Container{created.GetHandle(), c, h}
}

// Container returns shorthand for a container that something else made.
func (h *Host) Container(handle string) *Container { return &Container{handle, h.Client(), h} }

// For returns a view of c that reports to t, which is a subtest.
func (c *Container) For(t TB) *Container { return &Container{c.Handle, c.Client, c.host.For(t)} }

// Run runs a script as vcap, whatever its status.
func (c *Container) Run(script string) Result {
	c.host.t.Helper()
	return c.run(script, false)
}

// RunAsRoot is Run for a privileged script.
func (c *Container) RunAsRoot(script string) Result {
	c.host.t.Helper()
	return c.run(script, true)
}

func (c *Container) run(script string, privileged bool) Result {
	c.host.t.Helper()
	reply, err := c.Client.Run(c.host.ctx, &proto.RunRequest{Handle: &c.Handle, Script: &script, Privileged: &privileged})
	must(c.host.t, err)
	return Result{int(reply.GetExitStatus()), reply.GetStdout(), reply.GetStderr()}
}

// Output runs a script as vcap, requires status 0 and returns its output.
func (c *Container) Output(script string) string {
	c.host.t.Helper()
	result := c.Run(script)
	if result.Status != 0 {
		c.host.t.Fatalf("%s: %v", script, result)
	}
	return result.Stdout
}

// Spawn starts a script as vcap and returns its job id.
func (c *Container) Spawn(script string) uint32 {
	c.host.t.Helper()
	job, err := c.Client.Spawn(c.host.ctx, &proto.SpawnRequest{Handle: &c.Handle, Script: &script})
	must(c.host.t, err)
	return job
}

// Link waits for a job.
func (c *Container) Link(job uint32) *proto.LinkResponse {
	c.host.t.Helper()
	reply, err := c.Client.Link(c.host.ctx, c.Handle, job)
	must(c.host.t, err)
	return reply
}

// Info reports on the container.
func (c *Container) Info() *proto.InfoResponse {
	c.host.t.Helper()
	info, err := c.Client.Info(c.host.ctx, c.Handle)
	must(c.host.t, err)
	return info
}

// NetIn maps a port from the pool to the same port in the container. It returns
// the port, and the address at which the outside reaches it.
func (c *Container) NetIn() (port uint32, address string) {
	c.host.t.Helper()
	mapping, err := c.Client.NetIn(c.host.ctx, &proto.NetInRequest{Handle: &c.Handle})
	must(c.host.t, err)
	port = mapping.GetHostPort()
	return port, net.JoinHostPort(c.host.IP, strconv.Itoa(int(port)))
}

// Destroy destroys the container.
func (c *Container) Destroy() {
	c.host.t.Helper()
	must(c.host.t, c.Client.Destroy(c.host.ctx, c.Handle))
}
