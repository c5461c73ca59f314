package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

const (
	chaosContainersEach = 3
	chaosPidsLimit      = "4096"
)

// chaosClient sends random requests about containers, volumes and an image that
// are its alone, so its models are exact however the clients' requests interleave.
type chaosClient struct {
	name                string
	random              *rand.Rand
	containers, volumes []*chaosModel
	image               *chaosModel
	// committed has the files of each version of the image.
	committed map[string][]string
	created   int

	// These last for one life of the server.
	ctx     context.Context
	client  *client.Client
	replied chan<- struct{}
	jobIDs  []uint32

	acknowledged map[string]int // by kind of request
	cut          int
}

// A chaosStep sends a request or two about a container.
type chaosStep func(*chaosModel) error

func newChaosClient(name string, random *rand.Rand) *chaosClient {
	return &chaosClient{
		name: name, random: random, committed: map[string][]string{}, acknowledged: map[string]int{},
		volumes: []*chaosModel{newChaosModel(name + "-a"), newChaosModel(name + "-b")}, image: newChaosModel("local:" + name),
	}
}

func chaosServerGone(err error) bool {
	return errors.Is(err, client.ErrDisconnected) || errors.Is(err, client.ErrUnreachable)
}

func chaosPick[T any](c *chaosClient, choices []T) T { return choices[c.random.IntN(len(choices))] }

func (c *chaosClient) oneIn(n int) bool { return c.random.IntN(n) == 0 }

// work sends requests until the server dies, and returns any other failure.
func (c *chaosClient) work() error {
	for {
		c.containers = slices.DeleteFunc(c.containers, func(m *chaosModel) bool { return m.facts() == nil })
		var m *chaosModel
		var step chaosStep
		switch i := c.random.IntN(chaosContainersEach); {
		case c.oneIn(20):
			m, step = chaosPick(c, c.volumes), c.createOrRemoveVolume
		case c.oneIn(60):
			m, step = c.image, c.removeImage
		case i < len(c.containers):
			m = c.containers[i]
			step = c.choose(m)
		default:
			c.created++
			m = newChaosModel(fmt.Sprintf("%s-%d", c.name, c.created))
			c.containers = append(c.containers, m)
			step = chaosPick(c, []chaosStep{c.create, c.create, c.launch, c.launch, c.clone})
		}
		if err := step(m); chaosServerGone(err) {
			return nil
		} else if err != nil {
			return m.failure(err)
		}
	}
}

func (c *chaosClient) choose(m *chaosModel) chaosStep {
	steps := []chaosStep{c.destroy, c.limitMemory, c.limitCPU, c.limitDisk, c.limitPids, c.label, c.graceTime, c.netOutRemove, c.commit}
	switch state := m.facts()["state"]; {
	case m.doomed:
		return c.destroy
	case m.awaited != nil:
		return c.await
	case state == "stopped":
		steps = append(steps, c.destroy, c.link, c.link, c.stop, c.start, c.start, c.start, c.start, c.readLog)
	case state == "paused":
		steps = append(steps, c.resume, c.resume, c.resume, c.resume, c.stop, c.readLog)
	case m.unread:
		return c.readFiles
	default:
		steps = append(steps, c.limitBandwidth, c.netIn, c.netIn, c.netInRemove, c.netOut, c.netOut, c.resolve, c.resolve,
			c.spawn, c.spawn, c.spawnEndless, c.link, c.link, c.writeFile, c.writeFile, c.writeToVolume, c.writeToVolume,
			c.pause, c.stop, c.exhaustMemory)
		if m.facts()["main"] != "" {
			steps = append(steps, c.endRun, c.endRun, c.endRun, c.endRun, c.endRun, c.readLog)
		}
	}
	return chaosPick(c, steps)
}

// count notes the outcome of a request.
func (c *chaosClient) count(m *chaosModel, request proto.Payload, err error) {
	kind := strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%T", request), "*proto."), "Request")
	m.note("%s {%v}: %v", kind, request, err)
	switch {
	case err == nil:
		c.acknowledged[kind]++
		select {
		case c.replied <- struct{}{}:
		default:
		}
	case errors.Is(err, client.ErrDisconnected):
		c.cut++
	}
}

// send makes a request that should leave m as after, and updates the model.
func (c *chaosClient) send(m *chaosModel, request proto.Payload, after chaosFacts) (proto.Payload, error) {
	reply, err := c.client.Do(c.ctx, request)
	c.count(m, request, err)
	m.follow(err, after)
	return reply, err
}

// follow takes in the outcome of a request that should leave m as after.
func (m *chaosModel) follow(err error, after chaosFacts) {
	if err == nil {
		m.worlds = []chaosFacts{after}
	} else if errors.Is(err, client.ErrDisconnected) {
		m.worlds = append(m.worlds, after)
	}
}

func (c *chaosClient) change(m *chaosModel, request proto.Payload, change chaosFacts) error {
	_, err := c.send(m, request, m.with(change))
	return err
}

// expect runs a script as root, which must succeed and print want.
func (c *chaosClient) expect(m *chaosModel, script, want string) error {
	reply, err := c.send(m, &proto.RunRequest{Handle: &m.handle, Script: &script, Privileged: new(true)}, m.facts())
	if err != nil {
		return err
	}
	if got := reply.(*proto.RunResponse); got.GetExitStatus() != 0 || got.GetStdout() != want {
		return fmt.Errorf("the script gave %d, %q and %q, want %q", got.GetExitStatus(), got.GetStdout(), got.GetStderr(), want)
	}
	return nil
}
