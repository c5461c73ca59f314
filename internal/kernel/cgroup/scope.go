package cgroup

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	sdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/cgroups/systemd"
)

const (
	scopeSlice    = "machine.slice"
	holderName    = "holder"
	scopeTimeout  = 30 * time.Second
	scopeStopTime = 15 * time.Second
)

// scope is a systemd scope whose cgroup is delegated to the server. It lies
// outside the server's service, so stopping that leaves the containers alone.
// systemd ends a scope that has no process, so one sleeps in a leaf of it.
type scope struct{ unit string }

func newScope(depot string) *scope {
	sum := sha256.Sum256([]byte(filepath.Clean(depot)))
	return &scope{unit: fmt.Sprintf("warden-%x.scope", sum[:4])}
}

func (s *scope) path() string { return "/" + scopeSlice + "/" + s.unit }

func (s *scope) dir() string { return root + s.path() }

func (s *scope) holder() Group {
	return Group{Path: s.path() + "/" + holderName, Dirs: map[string]string{unified: s.dir() + "/" + holderName}}
}

// start makes the scope, or takes up the one that an earlier server left.
func (s *scope) start() error {
	if procs, _ := s.holder().Procs(); len(procs) > 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), scopeTimeout)
	defer cancel()

	holder := exec.Command("sleep", "infinity")
	holder.Dir, holder.Env = "/", []string{}
	holder.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := holder.Start(); err != nil {
		return err
	}
	go func() { _ = holder.Wait() }()

	if err := s.settle(ctx, holder.Process.Pid); err != nil {
		_ = holder.Process.Kill()
		return err
	}
	return nil
}

// settle gets pid into the holder's leaf of a running scope.
func (s *scope) settle(ctx context.Context, pid int) error {
	err := poll(ctx, func() (bool, error) {
		if events, _ := readTable(s.dir() + "/cgroup.events"); events["populated"] == 1 {
			return true, nil
		}
		err := s.create(ctx, pid)
		if reply, ok := errors.AsType[dbus.Error](err); ok && reply.Name == "org.freedesktop.systemd1.UnitExists" {
			return false, nil // an empty one, which systemd is about to collect
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("start %s: %w", s.unit, err)
	}
	if err := os.Mkdir(s.holder().dir(unified), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A server that was killed just here left its holder at the scope's top.
	strays, err := readProcs(s.dir() + "/" + procsFile)
	if err != nil {
		return err
	}
	for _, pid := range append(strays, pid) {
		if err := write(s.holder().file(unified, procsFile), strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

func (s *scope) create(ctx context.Context, pid int) error {
	conn, err := sdbus.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	result := make(chan string, 1)
	_, err = conn.StartTransientUnitContext(ctx, s.unit, "fail", []sdbus.Property{
		sdbus.PropDescription("Warden containers"),
		sdbus.PropSlice(scopeSlice),
		sdbus.PropPids(uint32(pid)),
		// Delegation also keeps systemd from ending the whole scope when the
		// kernel kills one container's process for memory.
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(uint64(math.MaxUint64))},
		// At shutdown each init exits within 10 seconds, unless it is frozen or
		// comes from a release that ignores TERM.
		{Name: "TimeoutStopUSec", Value: dbus.MakeVariant(uint64(scopeStopTime.Microseconds()))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, result)
	if err != nil {
		return err
	}
	select {
	case outcome := <-result:
		if outcome != "done" {
			return fmt.Errorf("systemd's job ended as %q", outcome)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stopIfEmpty ends the holder, and with it the scope, if no container is left.
func (s *scope) stopIfEmpty() {
	entries, err := os.ReadDir(s.dir())
	if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.IsDir() && e.Name() != holderName }) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), scopeTimeout)
	defer cancel()
	_ = s.holder().Remove(ctx) // if it stays, the next server takes it up
}

// HostStopping reports whether systemd is shutting the host down.
func HostStopping() bool {
	if !systemd.IsRunningSystemd() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), scopeStopTime)
	defer cancel()
	// This connection needs no bus, which may have been stopped already.
	conn, err := sdbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return false
	}
	defer conn.Close()
	state, err := conn.SystemStateContext(ctx)
	return err == nil && state.Value.Value() == "stopping"
}
