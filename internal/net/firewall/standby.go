package firewall

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/warden/warden/internal/kernel/sigmask"
)

const (
	// standbyCount covers the few changes that follow a Create.
	standbyCount = 3
	// standbyDelay keeps the start of replacements out of the way of those changes.
	standbyDelay = 50 * time.Millisecond
)

// A command is a program that has started, and waits for its input.
type command struct {
	cmd            *exec.Cmd
	input          io.WriteCloser
	stdout, stderr bytes.Buffer
	// program is the file that was run.
	program os.FileInfo
}

func startCommand(path string, args ...string) (c *command, err error) {
	c = &command{cmd: exec.Command(path, args...)}
	c.cmd.Stdout, c.cmd.Stderr = &c.stdout, &c.stderr
	// The program may be a wrapper, so a deadline ends its whole group.
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	c.cmd.WaitDelay = time.Second
	if c.program, err = os.Stat(path); err != nil {
		return nil, err
	}
	if c.input, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return c, sigmask.Blocked(c.cmd.Start)
}

// finish gives the command its input and waits for it, or kills it when ctx ends.
func (c *command) finish(ctx context.Context, input string) error {
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL) })()
	_, unread := io.WriteString(c.input, input)
	_ = c.input.Close()
	if err := c.cmd.Wait(); err != nil || errors.Is(unread, syscall.EPIPE) {
		return err
	}
	return unread
}

// A standby keeps a few copies of iptables-restore started, because starting one is
// most of what a small change costs, and more so the more descriptors the server
// has. One that waits holds no lock and has read no rule. If the server dies, it
// finds its input empty and exits.
type standby struct {
	path string
	args []string

	mu      sync.Mutex // guards the fields below
	waiting []*command
	refill  *time.Timer
	closed  bool
}

// take returns a command that waits, or starts one.
func (s *standby) take() (*command, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// While changes keep coming, nothing is gained by starting commands ahead.
	if s.refill == nil {
		s.refill = time.AfterFunc(standbyDelay, s.fill)
	}
	s.refill.Reset(standbyDelay)
	program, err := os.Stat(s.path)
	for len(s.waiting) > 0 {
		c := s.waiting[0]
		s.waiting = s.waiting[1:]
		// An upgrade, or a switch of back ends, must take effect at once.
		if err == nil && os.SameFile(program, c.program) && program.ModTime().Equal(c.program.ModTime()) {
			return c, nil
		}
		c.discard()
	}
	return startCommand(s.path, s.args...)
}

func (s *standby) fill() {
	// A wrapper might take a lock before it reads.
	if program, _ := filepath.EvalSymlinks(s.path); !strings.HasPrefix(filepath.Base(program), "xtables-") {
		return
	}
	for range standbyCount {
		s.mu.Lock()
		if !s.closed && len(s.waiting) < standbyCount {
			// A failure shows when a change starts a command of its own.
			if c, err := startCommand(s.path, s.args...); err == nil {
				s.waiting = append(s.waiting, c)
			}
		}
		s.mu.Unlock()
	}
}

func (s *standby) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.waiting {
		c.discard()
	}
	s.waiting, s.closed = nil, true
}

func (c *command) discard() {
	_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL)
	_ = c.cmd.Wait()
}
