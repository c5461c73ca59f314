package integration_test

import (
	"fmt"

	"github.com/warden/warden/proto"
)

// between returns a random multiple of unit, and the same as a fact.
func (c *chaosClient) between(low, high, unit uint64) (*uint64, string) {
	n := (low + c.random.Uint64N(high-low+1)) * unit
	return &n, fmt.Sprint(n)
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
	if m.facts()["main"] != "" {
		return c.readLog(m) // A launched container takes none.
	}
	n, fact := c.between(1, 99, 1e5)
	return c.change(m, &proto.SetGraceTimeRequest{Handle: &m.handle, GraceTime: new(uint32(*n))}, chaosFacts{"grace": fact})
}

func (c *chaosClient) pause(m *chaosModel) error {
	return c.change(m, &proto.PauseRequest{Handle: &m.handle}, chaosFacts{"state": "paused"})
}

func (c *chaosClient) resume(m *chaosModel) error {
	return c.change(m, &proto.ResumeRequest{Handle: &m.handle}, chaosFacts{"state": "active"})
}

func (c *chaosClient) spawnScript(m *chaosModel, script string) (uint32, error) {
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
	job.id, err = c.spawnScript(m, fmt.Sprintf("sleep 0.%02d; printf %s; exit %d", c.random.IntN(20), job.output, job.status))
	if err == nil {
		m.results = append(m.results, job)
	}
	return err
}

func (c *chaosClient) spawnEndless(m *chaosModel) error {
	id, err := c.spawnScript(m, "exec sleep infinity")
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
	killed := (job.interrupted || m.facts()["state"] == "stopped") && got.GetExitStatus() == 255
	if !killed && (got.GetExitStatus() != job.status || got.GetStdout() != job.output) {
		return fmt.Errorf("job %+v ended with %d and %q, %q", job, got.GetExitStatus(), got.GetStdout(), got.GetStderr())
	}
	return nil
}
