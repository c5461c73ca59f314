package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warden/warden/client"
)

// serverLeaf holds the server on cgroup v2, where only leaves hold processes.
const serverLeaf = "server"

// A process is one life of the server.
type process struct {
	cmd      *exec.Cmd
	logStart int
	exited   chan struct{}
	expected atomic.Bool // the test asked for its end, or knows of it
}

func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Start starts the server and waits until it answers.
func (h *Host) Start() {
	h.t.Helper()
	must(h.t, h.TryStart())
}

// TryStart is Start for a server that may refuse. The error then holds what the
// server printed, and wraps an *exec.ExitError.
func (h *Host) TryStart() error {
	p, err := h.launch()
	if err != nil {
		return err
	}
	err = poll(Patience(), func() error {
		if !p.running() {
			return nil
		}
		c := client.New(h.Socket)
		defer c.Close()
		ctx, cancel := context.WithTimeout(context.Background(), Patience())
		defer cancel()
		return c.Ping(ctx)
	})
	if err != nil {
		return fmt.Errorf("wardend does not answer: %w", err)
	}
	if !p.running() {
		p.expected.Store(true)
		return fmt.Errorf("wardend ended with %w: %s", &exec.ExitError{ProcessState: p.cmd.ProcessState}, h.Log()[p.logStart:])
	}
	return nil
}

// Launch starts the server and does not wait for it.
func (h *Host) Launch() {
	h.t.Helper()
	_, err := h.launch()
	must(h.t, err)
}

func (h *Host) launch() (*process, error) {
	if h.Running() {
		return nil, errors.New("the server is running already")
	}
	if h.before == nil {
		before, err := h.inventory()
		if err != nil {
			return nil, err
		}
		h.before = before
	}
	cmd := exec.Command(h.program[0], h.program[1:]...)
	if !h.noConfig {
		config, err := h.writeConfig()
		if err != nil {
			return nil, err
		}
		cmd.Args = append(cmd.Args, "--config", config)
	}
	log, err := os.OpenFile(h.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	logged, err := log.Stat()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append([]string{"PATH=" + searchPath(h.serverToolDir()), "HOME=" + h.Dir}, h.serverEnv...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := h.StartInside(cmd); err != nil {
		return nil, fmt.Errorf("start wardend: %w", err)
	}
	p := &process{cmd: cmd, logStart: int(logged.Size()), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome.
		close(p.exited)
	}()
	h.server.Store(p)
	return p, nil
}

// StartInside starts cmd, a plain exec.Cmd, in the namespaces and the cgroup of
// the server. The process counts as a leak if it outlives the test.
func (h *Host) StartInside(cmd *exec.Cmd) error {
	group := h.cgroup
	if CgroupV2() {
		group = group.Child(serverLeaf)
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	return h.Do(func() error {
		for _, dir := range group {
			if _, err := os.Stat(filepath.Join(dir, "tasks")); err != nil {
				v2, err := os.Open(dir)
				if err != nil {
					return err
				}
				defer v2.Close()
				cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(v2.Fd())
				continue
			}
			// On v1 a child is born in the cgroup of the thread that forks it.
			// The thread then leaves, or this process would count as the host's.
			if err := moveThread(dir); err != nil {
				return err
			}
			defer func() { _ = moveThread(filepath.Dir(dir)) }()
		}
		return cmd.Start()
	})
}

func moveThread(cgroup string) error {
	return os.WriteFile(filepath.Join(cgroup, "tasks"), []byte("0"), 0)
}

// Running reports whether the server's process is alive.
func (h *Host) Running() bool { return h.server.Load().running() }

// Pid returns the id of the server's latest process.
func (h *Host) Pid() int { return h.server.Load().cmd.Process.Pid }

// Signal signals the server. Follow a signal that ends it with Wait.
func (h *Host) Signal(signal syscall.Signal) {
	h.t.Helper()
	must(h.t, h.server.Load().cmd.Process.Signal(signal))
}

// Wait waits for the server to end and returns its status, or -1 for a signal.
func (h *Host) Wait() int {
	h.t.Helper()
	p := h.server.Load()
	p.expected.Store(true)
	select {
	case <-p.exited:
	case <-time.After(Patience()):
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // For its goroutines, in the log.
		select {
		case <-p.exited:
		case <-time.After(5 * time.Second):
		}
		h.t.Fatalf("wardend has not ended after %v", Patience())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Drain sends USR2 and requires the server to exit with status 0.
func (h *Host) Drain() {
	h.t.Helper()
	h.Signal(syscall.SIGUSR2)
	if status := h.Wait(); status != 0 {
		h.t.Fatalf("wardend drained with status %d", status)
	}
}

// Kill sends KILL and waits for the server to end.
func (h *Host) Kill() {
	h.t.Helper()
	h.Signal(syscall.SIGKILL)
	h.Wait()
}

// Restart drains the server if it is running, applies options and starts it.
func (h *Host) Restart(options ...Option) {
	h.t.Helper()
	if h.Running() {
		h.Drain()
	}
	h.Configure(options...)
	h.Start()
}

func (h *Host) logPath() string { return filepath.Join(h.Dir, "wardend.log") }

// Log returns what the server has printed, in all its lives.
func (h *Host) Log() string {
	log, _ := os.ReadFile(h.logPath()) // There is none before the first start.
	return string(log)
}
