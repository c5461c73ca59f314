package container

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

func fullCreate() *proto.CreateRequest {
	return &proto.CreateRequest{
		Handle: new("web"), Mappings: []*proto.PortMapping{{}}, Labels: []*proto.Label{{Key: new("k")}},
		Limits: &proto.Limits{MemoryBytes: new(uint64(32<<20 - 1))},
	}
}

var createSteps = []string{"acquire", "mount", "take port", "apply", "save", "observe"}

func TestCreateStoresNothingUntilAllIsApplied(t *testing.T) {
	f := newFixture(t)
	if err := f.send(fullCreate()); err != nil {
		t.Fatal(err)
	}
	if steps := f.machine.failAt(""); !slices.Equal(steps, createSteps) {
		t.Errorf("the steps are %q", steps)
	}
	s := f.machine.stored
	if s.Handle != "web" || state(s.State) != active || s.Limits.Memory != 32<<20 || len(s.Mappings) != 1 || len(s.Labels) != 1 {
		t.Errorf("the snapshot is %+v", s)
	}
	if f.ID != "0123456789a" {
		t.Errorf("the id is %q", f.ID)
	}
}

func TestCreateThatFailsAtAnyStepLeavesNothing(t *testing.T) {
	for _, step := range createSteps {
		f := newFixture(t)
		f.machine.failAt(step)
		err := f.send(fullCreate())
		discarded := slices.Contains(f.machine.failAt(""), "discard")
		if err == nil || f.machine.stored != nil || discarded != (step != "acquire") {
			t.Errorf("failing at %s: error %v, snapshot %v, discarded %t", step, err, f.machine.stored, discarded)
		}
	}
}

func TestInvalidCreateTakesNoMachine(t *testing.T) {
	for name, req := range map[string]*proto.CreateRequest{
		"handle":    {Handle: new(strings.Repeat("x", maxHandle+1))},
		"network":   {Network: new("::1")},
		"port":      {Mappings: []*proto.PortMapping{{HostPort: new(uint32(65536))}}},
		"label":     {Labels: []*proto.Label{{Key: new("")}}},
		"bandwidth": {Limits: &proto.Limits{BandwidthBurst: new(uint64(1))}},
	} {
		f := newFixture(t)
		if err, steps := f.send(req), f.machine.failAt(""); !errors.Is(err, fault.Invalid) || len(steps) > 0 {
			t.Errorf("a bad %s gave %v after %q", name, err, steps)
		}
	}
}
