package cgroup

import (
	"context"
	"crypto/rand"
	"io"
	"os/exec"
	"testing"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/manager"

	"github.com/warden/warden/internal/testing/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	if poll(patient(t), func() (bool, error) { return done(), nil }) != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func newParent(t testing.TB) *Parent {
	t.Helper()
	p, err := OpenParent("test-"+rand.Text()[:8]+"/containers", "")
	must(t, err)
	must(t, p.Prepare())
	t.Cleanup(p.Close)
	return p
}

// join puts pid into g as libcontainer does, which also makes g. With -1 it
// only makes it.
func join(t testing.TB, g Group, pid int) {
	t.Helper()
	m, err := manager.New(&cgroups.Cgroup{Path: g.Path, Resources: &cgroups.Resources{}})
	must(t, err)
	must(t, m.Apply(pid))
}

func newGroupIn(t testing.TB, p *Parent) Group {
	t.Helper()
	g := p.Group(rand.Text()[:11])
	ctx := patient(t)
	t.Cleanup(func() { must(t, g.Remove(ctx)) })
	join(t, g, -1)
	return g
}

func newGroup(t testing.TB) Group { return newGroupIn(t, newParent(t)) }

// start runs a bash script that is in g from its first command.
func start(t testing.TB, g Group, script string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("bash", "-c", "read -r; "+script)
	gate, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = g.Kill(patient(t), 0)
		_ = cmd.Wait()
	})
	join(t, g, cmd.Process.Pid)
	_, err = io.WriteString(gate, "\n")
	must(t, err)
	return cmd
}

func procCount(t testing.TB, g Group) int {
	t.Helper()
	procs, err := g.Procs()
	must(t, err)
	return len(procs)
}

func cpuUsed(t testing.TB, g Group) time.Duration {
	t.Helper()
	stat, err := g.CPUStat()
	must(t, err)
	return time.Duration(stat.GetUsage())
}

const spin = "while :; do :; done"
