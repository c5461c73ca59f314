package mcp

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const defaultTimeout = time.Minute

// bestShell runs its argument with bash, which agents write for, unless the image has none.
const bestShell = `command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"`

type runInput struct {
	named
	Command string            `json:"command" jsonschema:"a script for bash, or for sh in an image without it"`
	Dir     string            `json:"dir,omitempty" jsonschema:"the working directory, as an absolute path"`
	Env     map[string]string `json:"env,omitempty" jsonschema:"more environment variables"`
	Stdin   string            `json:"stdin,omitempty" jsonschema:"the standard input"`
	Timeout uint32            `json:"timeout_seconds,omitempty" jsonschema:"kill the command after this long; 60 by default"`
}

type runOutput struct {
	ExitCode uint32 `json:"exit_code"`
	Outcome  string `json:"outcome" jsonschema:"exited, signaled, timed_out, out_of_memory or lost"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
}

func (s *session) run(ctx context.Context, in runInput) (runOutput, error) {
	timeout := cmp.Or(time.Duration(in.Timeout)*time.Second, min(defaultTimeout, s.MaxTimeout))
	if timeout > s.MaxTimeout {
		return runOutput{}, fault.Invalid.Errorf("timeout_seconds can be at most %.0f", s.MaxTimeout.Seconds())
	}
	request := &proto.ExecRequest{Argv: []string{"/bin/sh", "-c", bestShell, in.Command}, TimeoutMs: new(uint64(timeout.Milliseconds()))}
	if in.Dir != "" {
		request.Dir = &in.Dir
	}
	for _, name := range slices.Sorted(maps.Keys(in.Env)) {
		request.Env = append(request.Env, name+"="+in.Env[name])
	}
	stdout, stderr := &excerpt{limit: s.MaxOutput}, &excerpt{limit: s.MaxOutput}
	exit, err := s.exec(ctx, in.Sandbox, request, []byte(in.Stdin), stdout, stderr)
	return runOutput{exit.GetCode(), strings.ToLower(exit.GetOutcome().String()), stdout.String(), stderr.String()}, err
}

// exec runs a process to its end, and kills it if ctx ends or a writer fails first.
func (s *session) exec(ctx context.Context, name string, request *proto.ExecRequest, stdin []byte, stdout, stderr io.Writer) (*proto.ExitStatus, error) {
	box, err := s.find(name)
	if err != nil {
		return nil, err
	}
	request.Handle, request.User, request.Stdin = &box.handle, &s.User, new(len(stdin) > 0)
	job, err := box.host.Exec(box.ctx, request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if len(stdin) > 0 {
		go func() {
			// A process need not read its input, and Attach reports any other failure.
			input := box.host.Input(ctx, box.handle, job)
			if _, err := input.Write(stdin); err == nil {
				_ = input.Close()
			}
		}()
	}
	exit, err := box.host.Attach(ctx, box.handle, job, &client.Output{Stdout: stdout, Stderr: stderr})
	if err != nil {
		_ = box.host.Signal(box.ctx, &proto.SignalRequest{Handle: &box.handle, JobId: &job, Signal: new(uint32(syscall.SIGKILL)), Group: new(true)})
		// The server forgets a job once its end has been delivered.
		go func() { _, _ = box.host.Attach(box.ctx, box.handle, job, &client.Output{}) }()
	}
	return exit, err
}

// An excerpt keeps the start and the end of a stream, since errors come last.
type excerpt struct {
	limit      int
	head, tail []byte
	total      int
}

func (e *excerpt) Write(b []byte) (int, error) {
	e.total += len(b)
	n := min(len(b), e.limit/2-len(e.head))
	e.head, e.tail = append(e.head, b[:n]...), append(e.tail, b[n:]...)
	e.tail = e.tail[max(0, len(e.tail)-(e.limit-e.limit/2)):]
	return len(b), nil
}

func (e *excerpt) String() string {
	if omitted := e.total - e.limit; omitted > 0 {
		return fmt.Sprintf("%s\n[%d bytes omitted]\n%s", e.head, omitted, e.tail)
	}
	return string(e.head) + string(e.tail)
}
