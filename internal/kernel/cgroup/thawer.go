package cgroup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

const thawerName = "warden-thawer"

// Any program that imports the package can be its own thawer.
func init() {
	if len(os.Args) == 1 && os.Args[0] == thawerName {
		signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
		thawAtEnd(os.Stdin)
		os.Exit(0)
	}
}

// thawAtEnd reads lists of groups until the server is gone, and thaws those of the last.
func thawAtEnd(lists io.Reader) {
	var frozen []Group
	for decoder := json.NewDecoder(lists); ; {
		var next []Group
		if decoder.Decode(&next) != nil {
			break
		}
		frozen = next
	}
	for _, g := range frozen {
		_ = g.Thaw() // The next server tries again.
	}
}

// A Thawer freezes groups for a moment. It keeps a process, from its first use
// until Close, that thaws them should this one die. The zero value is ready.
type Thawer struct {
	mu      sync.Mutex // guards the fields below
	frozen  map[string]Group
	process *exec.Cmd
	lists   io.WriteCloser
}

// WhileFrozen calls f with the group frozen. Nothing else may pause the group meanwhile.
func (t *Thawer) WhileFrozen(ctx context.Context, g Group, f func() error) (err error) {
	defer func() { err = errors.Join(err, t.change(func() { delete(t.frozen, g.Path) })) }()
	if err := t.change(func() { t.frozen[g.Path] = g }); err != nil {
		return err
	}
	if err := g.Freeze(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.thawIfPresent()) }()
	return f()
}

// change edits the list and sends it. The pipe keeps it for a process that is still starting.
func (t *Thawer) change(edit func()) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.frozen == nil {
		t.frozen = map[string]Group{}
	}
	edit()
	send := func() error { return json.NewEncoder(t.lists).Encode(slices.Collect(maps.Values(t.frozen))) }
	if t.process != nil && send() == nil {
		return nil
	}
	if t.stop(); len(t.frozen) == 0 {
		return nil
	}
	if err := t.start(); err != nil {
		return fmt.Errorf("start %s: %w", thawerName, err)
	}
	return send()
}

func (t *Thawer) start() (err error) {
	process := &exec.Cmd{Path: "/proc/self/exe", Args: []string{thawerName}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if t.lists, err = process.StdinPipe(); err != nil {
		return err
	}
	if err = process.Start(); err == nil {
		t.process = process
	}
	return err
}

func (t *Thawer) stop() {
	if t.process != nil {
		_, _ = t.lists.Close(), t.process.Wait()
		t.process = nil
	}
}

// Close ends the process.
func (t *Thawer) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stop()
}
