package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/proto"
)

func TestInitLeavesNoDescriptorsOrZombies(t *testing.T) {
	b := newBox(t, Options{})
	descriptors := func() int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", b.init.Process.Pid)))) }
	before := descriptors()
	for id, request := range []*proto.ExecRequest{
		{Argv: []string{"true"}, Stdin: new(true), TimeoutMs: new(uint64(1 << 62))},
		{Argv: []string{"true"}, Terminal: &proto.TerminalSize{}},
		{Argv: []string{"missing"}, Terminal: &proto.TerminalSize{}, TimeoutMs: new(uint64(1000))},
		{Argv: []string{"missing"}, Stdin: new(true)},
		{Argv: []string{"true"}, User: new("missing")},
	} {
		j, err := b.Exec(b.ctx, uint32(100+id), Process{Request: request})
		if starts := id < 2; starts != (err == nil) {
			t.Fatalf("%v: %v", request, err)
		} else if starts {
			b.stdout(j)
		}
	}
	b.stdout(b.spawn(Script{Text: "for i in 1 2 3; do (sleep 0.1 &); done"}))
	b.until("init has closed all that it opened", func() bool { return descriptors() == before })
	b.until("init has reaped the orphans", func() bool {
		return b.stdout(b.spawn(Script{Text: "set -- /proc/[0-9]*; echo $#"})) == "2"
	})
}

func TestOnExitRunsOnceAndBeforeWaiters(t *testing.T) {
	var exits atomic.Int32
	b := newBox(t, Options{OnExit: func(uint32, Exit) { exits.Add(1) }})
	gate := filepath.Join(b.opts.Dir, "gate")
	early := b.spawn(Script{Text: "echo early", Attached: true})
	late := b.spawn(Script{Text: "until [ -e " + gate + " ]; do sleep 0.01; done; echo late; touch " + gate + "2", Privileged: true})
	if b.stdout(early); exits.Load() != 1 {
		t.Fatalf("OnExit ran %d times before Wait returned", exits.Load())
	}
	b.Close()
	if _, err := late.Wait(b.ctx); !errors.Is(err, ErrClosed) {
		t.Fatalf("Wait after Close: %v", err)
	}
	if got := Peek(b.opts.Dir); !slices.Equal(got, []uint32{late.id}) {
		t.Fatalf("Peek = %v", got)
	}
	closeFiles(must(os.Create(gate)))
	b.connect(b.opts)
	if got := b.stdout(must(b.Job(early.id))) + b.stdout(must(b.Job(late.id))); got != "earlylate" || exits.Load() != 2 {
		t.Fatalf("output %q, after %d calls of OnExit", got, exits.Load())
	}
}

func TestStatusesOutliveInit(t *testing.T) {
	b := newBox(t, Options{})
	ended, running := b.spawn(Script{Text: "exit 7"}), b.spawn(Script{Text: "exec sleep 1000"})
	must(ended.Wait(b.ctx))
	b.Close()
	b.killInit()

	var told atomic.Bool
	opts := b.opts
	opts.OnInitExit = func() { told.Store(true) }
	b.Supervisor = Open(opts)
	b.Connect()
	if exit := must(must(b.Job(running.id)).Wait(b.ctx)); !exit.Lost || exit.Status() != 255 || !told.Load() {
		t.Errorf("running job: %+v; OnInitExit ran: %v", exit, told.Load())
	}
	if exit := must(must(b.Job(ended.id)).Wait(b.ctx)); exit != (Exit{Code: 7}) {
		t.Errorf("ended job: %+v", exit)
	}
	if _, err := b.Spawn(b.ctx, 9, Script{}); !errors.Is(err, ErrInitGone) {
		t.Errorf("Spawn: %v", err)
	}
}

func TestSpawnThatNeverReachedInitIsUndone(t *testing.T) {
	b := newBox(t, Options{})
	b.Close()
	dir := filepath.Join(b.opts.Dir, jobsName, "5")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	b.connect(b.opts)
	if running := b.Running(); len(running) > 0 {
		t.Errorf("running: %v", running)
	}
	b.until("the directory is gone", func() bool { _, err := os.Stat(dir); return err != nil })
}

func TestOldestUnclaimedJobMakesRoom(t *testing.T) {
	b := newBox(t, Options{})
	first := b.spawn(Script{})
	b.stdout(first)
	b.mu.Lock()
	for id := range uint32(MaxJobs - 1) {
		b.jobs[1000+id] = b.newJob(1000+id, spec{})
	}
	b.mu.Unlock()

	b.spawn(Script{Text: "exec sleep 1000"})
	if _, err := b.Job(first.id); !errors.Is(err, ErrNoSuchJob) {
		t.Errorf("the unclaimed job: %v", err)
	}
	if _, err := b.Spawn(b.ctx, 9, Script{}); err == nil || !strings.Contains(err.Error(), "4096 jobs") {
		t.Errorf("with every job running: %v", err)
	}
}

func TestFullDepotLosesOutputLoudly(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256k"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	b := newBox(t, Options{Dir: dir})
	j := b.spawn(Script{Text: "head -c 2000000 /dev/zero; exit 3"})
	if exit := must(j.Wait(b.ctx)); exit.Status() != 3 {
		t.Errorf("the job did not run on: %+v", exit)
	}
	if _, _, _, err := j.Output(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Output: %v", err)
	}
}

func TestHoldOutlastsTheDirectory(t *testing.T) {
	b := newBox(t, Options{})
	j := b.spawn(Script{Text: "echo kept"})
	defer j.Hold()()
	b.stdout(j)
	j.Forget()
	b.Close()
	if _, err := os.Stat(j.dir); err == nil {
		t.Error("the directory is still there")
	}
	if got := b.stdout(j); got != "kept" {
		t.Errorf("output %q", got)
	}
}

func TestReusedDirectoryStartsEmpty(t *testing.T) {
	b := newBox(t, Options{})
	var held *Job
	for round := range 20 {
		want := strings.Repeat("x", (20-round)%3)
		j := b.spawn(Script{Text: "printf %s '" + want + "'", Attached: true})
		if got := b.stdout(j); got != want {
			t.Fatalf("round %d: output %q, want %q", round, got, want)
		}
		if round == 5 { // it has no output, so its spool would be used again
			held = j
			defer j.Hold()()
		}
		j.Forget()
		if held != nil && b.stdout(held) != "" {
			t.Fatalf("round %d wrote to the spool of an earlier job", round)
		}
	}
	if entries := must(os.ReadDir(filepath.Join(b.opts.Dir, jobsName))); len(entries) > 1 {
		t.Errorf("left over: %v", entries)
	}
}

// A follower that init laps must skip ahead, and never get overwritten bytes.
func TestRingIsNeverReadTorn(t *testing.T) {
	const first, lines, width = 10_000_000, 2_000_000, 9
	b := newBox(t, Options{})
	j := b.spawn(Script{Text: fmt.Sprintf("seq %d %d", first, first+lines-1), Discard: true})
	var end uint64
	must(j.Follow(b.ctx, From{Tail: true}, func(c Chunk) error {
		offset, data := c.Offset, c.Data
		if end == 0 {
			must(j.Wait(b.ctx))
		}
		end = offset + uint64(len(data))
		for at := (offset + width - 1) / width * width; at+width <= end; at += width {
			if got, want := string(data[at-offset:][:width-1]), strconv.Itoa(first+int(at/width)); got != want {
				return fmt.Errorf("%q at %d, want %s", got, at, want)
			}
		}
		return nil
	}))
	if end != lines*width {
		t.Errorf("the stream ended at %d", end)
	}
	if size := must(os.Stat(filepath.Join(j.dir, "stdout"))).Size(); size > initwire.Window {
		t.Errorf("the spool has %d bytes", size)
	}
}
