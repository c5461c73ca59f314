package container

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

func TestRequestsMoveThroughTheStates(t *testing.T) {
	f := newActive(t)
	for i, step := range []struct {
		req     proto.Payload
		refusal error
		want    state
	}{
		{&proto.ResumeRequest{}, nil, active},
		{&proto.PauseRequest{}, nil, paused},
		{&proto.SpawnRequest{}, fault.WrongState, paused},
		{&proto.NetInRequest{}, nil, paused},
		{&proto.StopRequest{}, nil, stopped},
		{&proto.StopRequest{}, nil, stopped},
		{&proto.ResumeRequest{}, fault.WrongState, stopped},
		{&proto.NetInRequest{}, fault.WrongState, stopped},
		{&proto.DestroyRequest{}, nil, destroyed},
		{&proto.DestroyRequest{}, fault.NotFound, destroyed},
		{&proto.LimitMemoryRequest{}, fault.NotFound, destroyed},
	} {
		if err := f.send(step.req); !errors.Is(err, step.refusal) || f.c.state() != step.want {
			t.Fatalf("step %d, %T: %v in state %s, want %v in %s", i, step.req, err, string(f.c.state()), step.refusal, string(step.want))
		}
	}
}

func TestDestroyDeletesTheSnapshotFirstAndCanBeRepeated(t *testing.T) {
	f := newActive(t)
	f.machine.failAt("halt")
	if err := f.send(&proto.DestroyRequest{}); err == nil || f.Destroyed() {
		t.Fatalf("Destroy succeeded without halting: %v", err)
	}
	if steps := f.machine.failAt(""); !slices.Equal(steps, []string{"delete", "end processes", "halt"}) {
		t.Errorf("the steps are %q", steps)
	}
	if err := f.send(&proto.DestroyRequest{}); err != nil {
		t.Fatal(err)
	}
	if steps := f.machine.failAt(""); !slices.Equal(steps, []string{"end processes", "halt", "discard"}) {
		t.Errorf("the second time, the steps are %q", steps)
	}
}

func TestOutOfMemoryStopsTheContainerEvenIfItCannotBeSaved(t *testing.T) {
	f := newActive(t)
	f.machine.oomKills = 1
	f.machine.failAt("save")
	f.machine.handlers.MemoryEvent()
	f.machine.handlers.InitExited()
	if s := f.c.snapshot(); state(s.State) != stopped || !slices.Equal(s.Events, []string{eventOutOfMemory}) {
		t.Fatalf("the snapshot is %+v", s)
	}
	f.machine.failAt("")
	if err := f.c.record.flush(); err != nil || f.machine.stored != f.c.snapshot() {
		t.Errorf("the snapshot was not saved later: %v", err)
	}
}

// Whichever step fails, the kernel and the stored snapshot hold what clients are told.
func TestRecordAndKernelAgreeAfterEveryRequest(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		f := newActive(t)
		for range 12 {
			f.machine.failAt(rapid.SampledFrom([]string{"", "", "save", "apply", "take port", "freeze", "thaw"}).Draw(rt, "failing"))
			before := f.c.snapshot().Settings
			err := f.send(rapid.SampledFrom([]proto.Payload{
				&proto.NetInRequest{}, &proto.NetInRemoveRequest{HostPort: new(uint32(61000))},
				&proto.NetOutRequest{Port: new(uint32(443))}, &proto.PauseRequest{}, &proto.ResumeRequest{},
				&proto.LimitMemoryRequest{LimitInBytes: new(rapid.Uint64Range(0, 1<<30).Draw(rt, "memory"))},
				&proto.LimitCpuRequest{Cores: new(0.5), LimitInShares: new(uint64(100))},
			}).Draw(rt, "request"))

			f.machine.failAt("")
			_ = f.c.record.flush()
			told := f.c.snapshot()
			if err != nil && !reflect.DeepEqual(told.Settings, before) {
				rt.Fatalf("a request that failed with %q changed the settings", err)
			}
			if !reflect.DeepEqual(told, f.machine.stored) || !reflect.DeepEqual(told.Settings, f.machine.applied) || len(told.Mappings) != len(f.machine.ports) {
				rt.Fatalf("told %+v\nstored %+v\napplied %+v with ports %v", told, f.machine.stored, f.machine.applied, f.machine.ports)
			}
		}
	})
}
