package container

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/events"
	"github.com/warden/warden/internal/exchange"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/machine"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/netin"
	"github.com/warden/warden/proto"
)

var errInjected = errors.New("injected failure")

// A fakeMachine notes the steps that hooks take, and fails the one that it is told to.
// It is its own provider. Methods that no test needs are left to the nil interfaces.
type fakeMachine struct {
	kernelSide
	provider

	mu         sync.Mutex
	steps      []string
	failing    string
	stored     *depot.Snapshot
	applied    depot.Settings
	ports      []netin.Mapping
	handlers   machine.Handlers
	oomKills   uint64
	portsTaken uint16
}

func (f *fakeMachine) step(name string, effect func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.steps = append(f.steps, name)
	if name == f.failing {
		return errInjected
	}
	if effect != nil {
		effect()
	}
	return nil
}

// failAt sets the step that fails, and returns the steps so far.
func (f *fakeMachine) failAt(name string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	steps := f.steps
	f.steps, f.failing = nil, name
	return steps
}

func (f *fakeMachine) acquire(context.Context, machine.Spec) (kernelSide, error) {
	return f, f.step("acquire", nil)
}

func (*fakeMachine) BeginDestroy() func()                    { return func() {} }
func (*fakeMachine) ExpectWrites()                           {}
func (*fakeMachine) Allocation() depot.Allocation            { return depot.Allocation{ID: "0123456789a"} }
func (*fakeMachine) Dir() string                             { return "/depot/0123456789a" }
func (*fakeMachine) Addresses() (host, container netip.Addr) { return }
func (*fakeMachine) Stats() (machine.Stats, error)           { return machine.Stats{}, nil }
func (*fakeMachine) Check(_, _ depot.Settings) error         { return nil }
func (f *fakeMachine) MemoryLimit() (uint64, error)          { return f.applied.Limits.Memory, nil }
func (f *fakeMachine) OOMKills() (uint64, error)             { return f.oomKills, nil }
func (*fakeMachine) ConfirmVolumes() error                   { return nil }
func (f *fakeMachine) Freeze() error                         { return f.step("freeze", nil) }
func (f *fakeMachine) Thaw() error                           { return f.step("thaw", nil) }
func (f *fakeMachine) Halt() error                           { return f.step("halt", nil) }
func (f *fakeMachine) Save(s *depot.Snapshot) error          { return f.step("save", func() { f.stored = s }) }
func (f *fakeMachine) DeleteSnapshot() error                 { return f.step("delete", func() { f.stored = nil }) }

func (f *fakeMachine) EndProcesses(time.Duration) (bool, error) {
	return false, f.step("end processes", nil)
}

func (f *fakeMachine) Mount(context.Context, string, machine.Spec, []sandbox.Mount) (machine.Mounted, error) {
	return machine.Mounted{}, f.step("mount", nil)
}

func (f *fakeMachine) Apply(_, next depot.Settings) error {
	return f.step("apply", func() { f.applied = next })
}

func (f *fakeMachine) Observe(h machine.Handlers) bool {
	return f.step("observe", func() { f.handlers = h }) == nil
}

func (f *fakeMachine) TakePort(m netin.Mapping) (netin.Mapping, error) {
	m.Host, m.Container = 61000+f.portsTaken, 80
	f.portsTaken++
	return m, f.step("take port", func() { f.ports = append(f.ports, m) })
}

func (f *fakeMachine) ReleasePort(m netin.Mapping) {
	f.ports = slices.DeleteFunc(f.ports, func(held netin.Mapping) bool { return held == m })
}

func (f *fakeMachine) Discard() <-chan struct{} {
	_ = f.step("discard", nil)
	done := make(chan struct{})
	close(done)
	return done
}

type fakePeer struct{ exchange.Peer }

func (fakePeer) Owner() owner.Owner          { return owner.None }
func (fakePeer) Features() compat.Features   { return feature.All() }
func (fakePeer) UntilDrain() context.Context { return context.Background() }

// A fixture is a newborn container on a fake machine.
type fixture struct {
	Container
	machine *fakeMachine
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	h, err := newHost(Options{Config: &config.Config{}, Log: slog.New(slog.DiscardHandler), Events: &events.Broker{}})
	if err != nil {
		t.Fatal(err)
	}
	m := &fakeMachine{}
	h.provider = m
	return fixture{h.New(), m}
}

func newActive(t *testing.T) fixture {
	t.Helper()
	f := newFixture(t)
	if err := f.send(&proto.CreateRequest{}); err != nil {
		t.Fatal(err)
	}
	f.machine.failAt("")
	return f
}

func (f fixture) send(req proto.Payload) error {
	_, err := f.Dispatch(fakePeer{}, req)
	return err
}
