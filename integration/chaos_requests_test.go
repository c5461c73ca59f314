package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	chaosContainersEach = 3
	chaosPidsLimit      = "4096"
)

// chaosClient sends random requests about containers that are its alone, so
// its models are exact however the clients' requests interleave.
type chaosClient struct {
	name       string
	random     *rand.Rand
	containers []*chaosModel
	created    int

	// These last for one life of the server.
	ctx     context.Context
	client  *client.Client
	replied chan<- struct{}
	jobIDs  []uint32

	acknowledged, cut int
}

func chaosServerGone(err error) bool {
	return errors.Is(err, client.ErrDisconnected) || errors.Is(err, client.ErrUnreachable)
}

// work sends requests until the server dies, and returns any other failure.
func (c *chaosClient) work() error {
	for {
		c.containers = slices.DeleteFunc(c.containers, func(m *chaosModel) bool { return m.facts() == nil })
		var m *chaosModel
		var err error
		if i := c.random.IntN(chaosContainersEach); i < len(c.containers) {
			m = c.containers[i]
			err = c.choose(m)(m)
		} else {
			c.created++
			m = &chaosModel{handle: fmt.Sprintf("%s-%d", c.name, c.created), worlds: []chaosFacts{nil}}
			c.containers = append(c.containers, m)
			err = c.create(m)
		}
		if chaosServerGone(err) {
			return nil
		} else if err != nil {
			return m.failure(err)
		}
	}
}

func (c *chaosClient) choose(m *chaosModel) func(*chaosModel) error {
	choices := []func(*chaosModel) error{c.destroy, c.limitMemory, c.limitCPU, c.limitDisk, c.limitPids, c.label, c.graceTime}
	switch state := m.facts()["state"]; {
	case m.doomed:
		return c.destroy
	case state == "stopped":
		choices = append(choices, c.destroy, c.destroy, c.link, c.link, c.stop)
	case state == "paused":
		choices = append(choices, c.resume, c.resume, c.resume, c.resume, c.stop)
	default:
		choices = append(choices, c.limitBandwidth, c.netIn, c.netIn, c.netInRemove, c.netOut, c.netOut,
			c.spawn, c.spawn, c.spawnEndless, c.link, c.link, c.writeFile, c.writeFile, c.pause, c.stopOrExhaust)
	}
	return choices[c.random.IntN(len(choices))]
}

// send makes a request that should leave m as after, and updates the model.
func (c *chaosClient) send(m *chaosModel, request proto.Payload, after chaosFacts) (proto.Payload, error) {
	reply, err := c.client.Do(c.ctx, request)
	m.note("%s {%v}: %v", strings.TrimPrefix(fmt.Sprintf("%T", request), "*proto."), request, err)
	switch {
	case err == nil:
		c.acknowledged++
		m.worlds = []chaosFacts{after}
		select {
		case c.replied <- struct{}{}:
		default:
		}
	case errors.Is(err, client.ErrDisconnected):
		c.cut++
		m.worlds = append(m.worlds, after)
	}
	return reply, err
}

func (c *chaosClient) change(m *chaosModel, request proto.Payload, change chaosFacts) error {
	_, err := c.send(m, request, m.with(change))
	return err
}

// between returns a random multiple of unit, and the same as a fact.
func (c *chaosClient) between(low, high, unit uint64) (*uint64, string) {
	n := (low + c.random.Uint64N(high-low+1)) * unit
	return &n, fmt.Sprint(n)
}

func (c *chaosClient) create(m *chaosModel) error {
	request := &proto.CreateRequest{Handle: &m.handle}
	after := chaosFacts{"state": "active", "address": chaosAnything, "path": chaosAnything}
	if c.random.IntN(2) == 0 {
		request.Limits = &proto.Limits{}
		request.Limits.MemoryBytes, after["memory"] = c.between(24, 48, 1<<20)
		request.Limits.DiskBytes, after["disk"] = c.between(16, 64, 1<<20)
		request.Mappings = []*proto.PortMapping{{ContainerPort: new(uint32(80))}}
		request.Labels = []*proto.Label{{Key: new("made"), Value: new("whole")}}
		after["map TCP 80"], after["label made"] = chaosAnything, "whole"
	}
	reply, err := c.send(m, request, after)
	if err == nil && request.Mappings != nil {
		after["map TCP 80"] = fmt.Sprint(reply.(*proto.CreateResponse).GetMappings()[0].GetHostPort())
	}
	return err
}

func (c *chaosClient) destroy(m *chaosModel) error {
	_, err := c.send(m, &proto.DestroyRequest{Handle: &m.handle}, nil)
	return err
}

func (c *chaosClient) limitMemory(m *chaosModel) error {
	n, fact := c.between(24, 48, 1<<20)
	return c.change(m, &proto.LimitMemoryRequest{Handle: &m.handle, LimitInBytes: n}, chaosFacts{"memory": fact})
}

func (c *chaosClient) limitCPU(m *chaosModel) error {
	n, fact := c.between(1, 4, 256)
	return c.change(m, &proto.LimitCpuRequest{Handle: &m.handle, LimitInShares: n}, chaosFacts{"shares": fact})
}

func (c *chaosClient) limitDisk(m *chaosModel) error {
	n, fact := c.between(16, 64, 1<<20)
	return c.change(m, &proto.LimitDiskRequest{Handle: &m.handle, Byte: n}, chaosFacts{"disk": fact})
}

func (c *chaosClient) limitPids(m *chaosModel) error {
	n, fact := c.between(200, 999, 1)
	return c.change(m, &proto.LimitPidsRequest{Handle: &m.handle, Max: n}, chaosFacts{"pids": fact})
}

func (c *chaosClient) limitBandwidth(m *chaosModel) error {
	n, fact := c.between(1, 99, 1e5)
	return c.change(m, &proto.LimitBandwidthRequest{Handle: &m.handle, Rate: n, Burst: n}, chaosFacts{"rate": fact})
}

func (c *chaosClient) label(m *chaosModel) error {
	key, value := fmt.Sprint("key", c.random.IntN(3)), fmt.Sprint(m.next())
	request := &proto.SetLabelsRequest{Handle: &m.handle, Labels: []*proto.Label{{Key: &key, Value: &value}}}
	return c.change(m, request, chaosFacts{"label " + key: value})
}

func (c *chaosClient) graceTime(m *chaosModel) error {
	n, fact := c.between(1, 99, 1e5)
	return c.change(m, &proto.SetGraceTimeRequest{Handle: &m.handle, GraceTime: new(uint32(*n))}, chaosFacts{"grace": fact})
}

func (c *chaosClient) netIn(m *chaosModel) error {
	port, protocol := uint32(m.next()), proto.PortMapping_Protocol(c.random.IntN(2))
	name := fmt.Sprintf("map %s %d", protocol, port)
	after := m.with(chaosFacts{name: chaosAnything})
	reply, err := c.send(m, &proto.NetInRequest{Handle: &m.handle, ContainerPort: &port, Protocol: &protocol}, after)
	if err == nil {
		after[name] = fmt.Sprint(reply.(*proto.NetInResponse).GetHostPort())
	}
	return err
}

func (c *chaosClient) netInRemove(m *chaosModel) error {
	for _, name := range slices.Sorted(maps.Keys(m.facts())) {
		var protocol string
		var inside, outside uint32
		if _, err := fmt.Sscanf(name+" "+m.facts()[name], "map %s %d %d", &protocol, &inside, &outside); err == nil {
			request := &proto.NetInRemoveRequest{
				Handle: &m.handle, HostPort: &outside,
				Protocol: new(proto.PortMapping_Protocol(proto.PortMapping_Protocol_value[protocol])),
			}
			return c.change(m, request, chaosFacts{name: ""})
		}
	}
	return c.netIn(m)
}

func (c *chaosClient) netOut(m *chaosModel) error {
	port := uint32(m.next())
	request := &proto.NetOutRequest{Handle: &m.handle, Network: new(harness.RemoteIP), Port: &port}
	return c.change(m, request, chaosFacts{fmt.Sprint("egress ", port): "open"})
}

func (c *chaosClient) pause(m *chaosModel) error {
	return c.change(m, &proto.PauseRequest{Handle: &m.handle}, chaosFacts{"state": "paused"})
}

func (c *chaosClient) resume(m *chaosModel) error {
	return c.change(m, &proto.ResumeRequest{Handle: &m.handle}, chaosFacts{"state": "active"})
}

func (c *chaosClient) stop(m *chaosModel) error {
	return c.change(m, &proto.StopRequest{Handle: &m.handle, Kill: new(c.random.IntN(2) == 0)}, chaosFacts{"state": "stopped"})
}

func (c *chaosClient) stopOrExhaust(m *chaosModel) error {
	if m.facts()["memory"] == "" {
		return c.stop(m)
	}
	err := c.change(m, &proto.RunRequest{Handle: &m.handle, Script: new(limitsHog)},
		chaosFacts{"state": "stopped", "events": limitsOOMEvent})
	m.doomed = errors.Is(err, client.ErrDisconnected)
	return err
}

func (c *chaosClient) start(m *chaosModel, script string) (uint32, error) {
	reply, err := c.send(m, &proto.SpawnRequest{Handle: &m.handle, Script: &script}, m.facts())
	if err != nil {
		return 0, err
	}
	id := reply.(*proto.SpawnResponse).GetJobId()
	c.jobIDs = append(c.jobIDs, id)
	return id, nil
}

func (c *chaosClient) spawn(m *chaosModel) (err error) {
	job := chaosJob{status: c.random.Uint32N(100), output: fmt.Sprint(m.handle, "/", m.next())}
	job.id, err = c.start(m, fmt.Sprintf("sleep 0.%02d; printf %s; exit %d", c.random.IntN(20), job.output, job.status))
	if err == nil {
		m.results = append(m.results, job)
	}
	return err
}

func (c *chaosClient) spawnEndless(m *chaosModel) error {
	id, err := c.start(m, "exec sleep infinity")
	if err == nil {
		m.endless = append(m.endless, id)
	}
	return err
}

// link collects the oldest result, which a Link that was cut short must not lose.
func (c *chaosClient) link(m *chaosModel) error {
	if len(m.results) == 0 {
		return c.label(m)
	}
	job := m.results[0]
	reply, err := c.send(m, &proto.LinkRequest{Handle: &m.handle, JobId: &job.id}, m.facts())
	if err != nil {
		return err
	}
	m.results = m.results[1:]
	got := reply.(*proto.LinkResponse)
	killed := m.facts()["state"] == "stopped" && got.GetExitStatus() == 255
	if !killed && (got.GetExitStatus() != job.status || got.GetStdout() != job.output) {
		return fmt.Errorf("job %+v ended with %d and %q, %q", job, got.GetExitStatus(), got.GetStdout(), got.GetStderr())
	}
	return nil
}

func (c *chaosClient) writeFile(m *chaosModel) error {
	name := fmt.Sprint("file", m.next())
	reply, err := c.send(m, &proto.RunRequest{Handle: &m.handle, Script: new("printf " + name + " >" + name)}, m.facts())
	if err != nil {
		return err
	}
	if got := reply.(*proto.RunResponse); got.GetExitStatus() != 0 {
		return fmt.Errorf("writing a file gave %d and %q", got.GetExitStatus(), got.GetStderr())
	}
	m.files = append(m.files, name)
	return nil
}
