package integration_test

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	// Each run of a main process waits to be told its last word and its status.
	chaosMakePipe   = "mkfifo /dev/shm/pipe 2>/dev/null; "
	chaosMainScript = chaosMakePipe + "read word delay status <>/dev/shm/pipe; sleep $delay; echo $word; exit $status"
	// chaosMaxRestarts is the limit of on-failure. With always it keeps the delays short.
	chaosMaxRestarts = 2
)

// chaosNewMain describes a main process that has just been started.
var chaosNewMain = chaosFacts{"main": "running", "restarts": "0", "exit": ""}

// A chaosChange is what a request sets off in a container, and the server must
// see through whether or not it is killed meanwhile.
type chaosChange struct {
	world chaosFacts
	// unanswered is the request, if it may not have arrived. Repeating it is harmless.
	unanswered proto.Payload
	deadline   time.Time
}

func (c *chaosClient) launch(m *chaosModel) error {
	create, after := c.planCreate(m)
	request := &proto.LaunchRequest{Create: create, Args: []string{"sh", "-c", chaosMainScript}, Entrypoint: new("")}
	maps.Copy(after, chaosNewMain)
	after["keep"] = "true"
	switch c.random.IntN(4) {
	case 0:
		request.Remove, after["remove"], after["keep"] = new(true), "true", ""
	case 1:
		request.Restart = proto.MainProcess_ALWAYS.Enum()
	case 2:
		request.Restart, request.MaxRestarts = proto.MainProcess_ON_FAILURE.Enum(), new(uint32(chaosMaxRestarts))
	}
	after["policy"] = request.GetRestart().String()
	return c.make(m, request, after)
}

// endRun has the main process exit in a moment, by when the server may be dead.
func (c *chaosClient) endRun(m *chaosModel) error {
	status, word := c.random.IntN(3), fmt.Sprint("word", m.next())
	after := m.with(chaosFacts{"exit": fmt.Sprint(status)})
	restarts, _ := strconv.Atoi(after["restarts"])
	switch policy := after["policy"]; {
	case restarts < chaosMaxRestarts && (policy == "ALWAYS" || policy == "ON_FAILURE" && status != 0):
		after["restarts"] = fmt.Sprint(restarts + 1)
	case policy == "ALWAYS":
		return c.stop(m)
	default:
		after["state"], after["main"] = "stopped", "exited"
	}
	m.logged += word + "\n"
	script := fmt.Sprintf("%smkdir /dev/shm/%s && echo %[2]s 0.%02d %d >/dev/shm/pipe", chaosMakePipe, word, c.random.IntN(10), status)
	return c.begin(m, &proto.RunRequest{Handle: &m.handle, Script: &script, Privileged: new(true)}, after)
}

// begin sends a request after which the container becomes world in its own time.
func (c *chaosClient) begin(m *chaosModel, request proto.Payload, world chaosFacts) error {
	if world["remove"] != "" && world["state"] == "stopped" {
		world = nil
	}
	m.awaited = &chaosChange{world: world, unanswered: request}
	return c.repeat(m)
}

func (c *chaosClient) repeat(m *chaosModel) error {
	change := m.awaited
	_, err := c.client.Do(c.ctx, change.unanswered)
	c.count(m, change.unanswered, err)
	// The end of the main process may overtake the reply.
	if change.world == nil && errors.Is(err, client.ErrUnknownHandle) || change.world["state"] != "active" && errors.Is(err, client.ErrWrongState) {
		err = nil
	}
	if err == nil {
		change.unanswered = nil
	}
	return err
}

// await looks once whether the change has come about.
func (c *chaosClient) await(m *chaosModel) error {
	entries, err := c.client.BulkInfo(c.ctx, &proto.BulkInfoRequest{Handles: []string{m.handle}})
	if err != nil {
		return err
	}
	change, seen := m.awaited, chaosContainerFacts(entries[0].GetInfo())
	differences := chaosDifferences(change.world, seen)
	switch {
	case len(differences) == 0:
		m.note("came about: %v", seen)
		m.worlds, m.awaited = []chaosFacts{seen}, nil
	case change.unanswered != nil && seen["state"] != "stopped":
		return c.repeat(m)
	case change.deadline.IsZero():
		change.deadline = time.Now().Add(harness.Patience())
	case time.Now().After(change.deadline):
		return fmt.Errorf("still, %s", strings.Join(differences, ", "))
	default:
		time.Sleep(5 * time.Millisecond) // leaves the CPU to the others
	}
	return nil
}

// readLog checks that the log has the output of every run, once and in order.
func (c *chaosClient) readLog(m *chaosModel) error {
	if m.facts()["main"] == "" {
		return c.label(m)
	}
	var log []byte
	request := &proto.LogsRequest{Handle: &m.handle}
	_, err := c.client.Logs(c.ctx, request, func(frame *proto.LogsResponse) error {
		for _, chunk := range frame.GetChunks() {
			log = append(log, chunk.GetData()...)
		}
		return nil
	})
	if c.count(m, request, err); err == nil && string(log) != m.logged {
		return fmt.Errorf("the log has %q, want %q", log, m.logged)
	}
	return err
}
