package supervisor

import (
	"bytes"
	"context"
	"io"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/initd"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/testing/testhost"
)

const (
	initName = "warden-init"
	patience = 2 * time.Minute
	vcap     = 10000
)

// TestMain lets the test binary stand in for warden-init.
func TestMain(m *testing.M) {
	if os.Args[0] == initName {
		if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
			log.Fatal(err)
		}
		log.Fatal(initd.Run())
	}
	testhost.Main(m)
}

// A box is a real init in PID and mount namespaces, and its current supervisor.
type box struct {
	*Supervisor
	t      *testing.T
	ctx    context.Context
	init   *exec.Cmd
	lastID uint32
}

func newBox(t *testing.T, opts Options) *box {
	t.Helper()
	if opts.Dir == "" {
		opts.Dir = t.TempDir()
	}
	opts.UID, opts.Features = vcap, feature.All()
	control := must(Listen(opts.Dir))
	defer closeFiles(control)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	b := &box{t: t, ctx: ctx, init: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{initName}, Env: initwire.Environment(),
		Stderr: os.Stderr, ExtraFiles: []*os.File{control},
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS},
	}}
	if err := b.init.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		cancel()
		b.Close()
		b.killInit()
	})
	b.connect(opts)
	return b
}

func (b *box) connect(opts Options) {
	b.t.Helper()
	b.Supervisor = Open(opts)
	b.Connect()
	if err := b.Ready(b.ctx); err != nil {
		b.t.Fatal(err)
	}
}

func (b *box) killInit() {
	_ = b.init.Process.Kill()
	_ = b.init.Wait()
}

func (b *box) spawn(script Script) *Job {
	b.lastID++
	return must(b.Spawn(b.ctx, b.lastID, script))
}

// stdout waits for a job that must succeed.
func (b *box) stdout(j *Job) string {
	b.t.Helper()
	exit := must(j.Wait(b.ctx))
	stdout, stderr, done, err := j.Output()
	if err != nil {
		b.t.Fatal(err)
	}
	defer done()
	if exit != (Exit{}) {
		b.t.Fatalf("exit %+v, stderr %q", exit, must(io.ReadAll(stderr)))
	}
	return string(bytes.TrimSpace(must(io.ReadAll(stdout))))
}

func (b *box) until(what string, done func() bool) {
	b.t.Helper()
	for !done() {
		if b.ctx.Err() != nil {
			b.t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
