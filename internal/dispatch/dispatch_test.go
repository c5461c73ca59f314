package dispatch_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/proto"
)

type (
	request  = *proto.NetInRequest
	response = *proto.NetInResponse
)

// tracer records its steps and fails or panics at one of them.
type tracer struct {
	steps           *[]string
	failAt, panicAt string
}

var errStep = errors.New("step failed")

func (h tracer) step(name string) error {
	*h.steps = append(*h.steps, name)
	if name == h.panicAt {
		panic("boom")
	}
	if name == h.failAt {
		return errStep
	}
	return nil
}

func (h tracer) BeforeNetIn(request, response) error { return h.step("Before") }
func (h tracer) AfterNetIn(request, response) error  { return h.step("After") }

func (h tracer) AroundNetIn(_ request, _ response, next func() error) error {
	return errors.Join(h.step("Around("), next(), h.step(")"))
}

func (h tracer) DoNetIn(req request, res response) error {
	res.HostPort = req.HostPort
	return h.step("Do")
}

func trace(t *testing.T, h tracer) ([]string, proto.Payload, error) {
	t.Helper()
	table, err := dispatch.New[tracer]()
	if err != nil {
		t.Fatal(err)
	}
	for _, event := range []string{"before_net_in", "after_net_in"} {
		if err := table.Listen(event, func(h tracer, _, _ proto.Payload) { _ = h.step(event) }); err != nil {
			t.Fatal(err)
		}
	}
	h.steps = &[]string{}
	res, err := table.Dispatch(h, &proto.NetInRequest{HostPort: new(uint32(80))})
	return *h.steps, res, err
}

func TestOrder(t *testing.T) {
	all := []string{"Before", "before_net_in", "Around(", "Do", ")", "after_net_in", "After"}
	steps, res, err := trace(t, tracer{})
	if err != nil || !slices.Equal(steps, all) || res.(response).GetHostPort() != 80 {
		t.Fatalf("steps %v, response %v, error %v", steps, res, err)
	}
	for failAt, count := range map[string]int{"Before": 1, "Do": 5, "After": 7} {
		steps, _, err := trace(t, tracer{failAt: failAt})
		if !errors.Is(err, errStep) || !slices.Equal(steps, all[:count]) {
			t.Errorf("failing at %s: steps %v, error %v", failAt, steps, err)
		}
	}
}

func TestPanicFailsTheRequest(t *testing.T) {
	for _, at := range []string{"Before", "before_net_in", "Do", "After"} {
		_, _, err := trace(t, tracer{panicAt: at})
		if p, ok := errors.AsType[*dispatch.Panic](err); !ok || p.Value != "boom" {
			t.Errorf("panic at %s gave %v", at, err)
		}
	}
}

type (
	misspeltRequest struct{}
	misspeltStage   struct{}
	wrongSignature  struct{}
	noDo            struct{}
)

func (misspeltRequest) DoNetin(request, response) error           { return nil }
func (misspeltStage) ArondNetIn(request, response) error          { return nil }
func (wrongSignature) DoNetIn(request, *proto.PingResponse) error { return nil }
func (noDo) BeforeNetIn(request, response) error                  { return nil }

func errorOf[H any]() error {
	_, err := dispatch.New[H]()
	return err
}

func TestMistakesStopStartUp(t *testing.T) {
	table, _ := dispatch.New[tracer]()
	for want, err := range map[string]error{
		"DoNetin":      errorOf[misspeltRequest](),
		"ArondNetIn":   errorOf[misspeltStage](),
		"PingResponse": errorOf[wrongSignature](),
		"no DoNetIn":   errorOf[noDo](),
		"after_netin":  table.Listen("after_netin", nil),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that names %s", err, want)
		}
	}
}
