package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

// An attachment says how to connect to a job.
type attachment struct {
	input, terminal bool
	output          client.Output
	// ended, unless nil, is called once the job has ended and that has been reported.
	ended func()
}

// attach connects the session to a job until it ends, and exits with its status.
func (s *session) attach(ctx context.Context, j *job, a attachment) error {
	var stdout, stderr strings.Builder
	a.output.Stdout, a.output.Stderr = s.stdout, s.stderr
	if s.json {
		a.output.Stdout, a.output.Stderr = &stdout, &stderr
	}
	exit, err := s.relay(ctx, j, a)
	if errors.Is(err, errDetached) {
		s.notef("") // the job's cursor may be anywhere in a line
		s.notef("wardenctl: detached; return with 'wardenctl attach -t %s %d'", quoteWord(j.handle), j.id)
		return nil
	} else if err != nil {
		return j.explain(err)
	}
	if a.ended != nil && exit != nil {
		defer a.ended()
	}
	switch exit.GetOutcome() {
	case proto.ExitStatus_RUNNING, proto.ExitStatus_EXITED:
	case proto.ExitStatus_TIMED_OUT:
		s.notef("wardenctl: the command timed out")
	default:
		if isTerminal(s.stderr) && exit.GetSignal() != uint32(syscall.SIGINT) {
			info, _ := j.host.Info(ctx, j.handle) // a container that is gone has nothing to add
			s.mentionLastEvent(info)
		}
	}
	if s.json {
		result := struct {
			ExitStatus *uint32 `json:"exit_status,omitempty"`
			Exit       message `json:"exit"`
			Running    bool    `json:"running,omitempty"`
			Stdout     string  `json:"stdout"`
			Stderr     string  `json:"stderr"`
		}{Stdout: stdout.String(), Stderr: stderr.String()}
		if exit == nil {
			result.Exit, result.Running = message{&proto.ExitStatus{Outcome: proto.ExitStatus_RUNNING.Enum()}}, true
		} else {
			result.Exit, result.ExitStatus = message{exit}, exit.Code
		}
		if err := s.printJSON(result); err != nil {
			return err
		}
	}
	return exitStatus(exit.GetCode())
}

// relay carries input and output. When it returns, the terminal is as it was
// and nothing reads it any more.
func (s *session) relay(ctx context.Context, j *job, a attachment) (*proto.ExitStatus, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	keyboard := terminalInput(s.stdin)
	if a.terminal && a.input && keyboard != nil {
		restore, err := rawMode(keyboard)
		if err != nil {
			return nil, err
		}
		defer restore()
	}
	if a.terminal && isTerminal(s.stdout) {
		go s.trackSize(ctx, j)
	}
	if a.input {
		stdin, release, err := interruptible(ctx, s.stdin)
		if err != nil {
			return nil, err
		}
		if a.terminal && keyboard != nil {
			stdin = &detachable{keys: stdin}
		}
		fed := make(chan struct{})
		go func() {
			defer close(fed)
			defer release()
			if err := j.feed(ctx, stdin, keyboard != nil); err != nil {
				cancel(fmt.Errorf("pass on standard input: %w", err))
			}
		}()
		if keyboard != nil {
			defer func() { cancel(nil); <-fed }()
		}
	}
	exit, err := j.followThroughRestarts(ctx, &a.output)
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.As(cause, new(exitStatus)) {
		return nil, cause
	}
	return exit, err
}

func (s *session) trackSize(ctx context.Context, j *job) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for {
		rows, columns := terminalSize(s.stdout)
		_ = j.host.Resize(ctx, j.handle, j.id, uint32(rows), uint32(columns)) // not worth ending a session for
		select {
		case <-resized:
		case <-ctx.Done():
			return
		}
	}
}

// followThroughRestarts is Attach, resumed where it broke off.
func (j *job) followThroughRestarts(ctx context.Context, out *client.Output) (exit *proto.ExitStatus, err error) {
	var retries outage
	for {
		before := out.StdoutOffset + out.StderrOffset
		began := time.Now()
		exit, err = j.host.Attach(ctx, j.handle, j.id, out)
		if out.StdoutOffset+out.StderrOffset > before || errors.Is(err, client.ErrDisconnected) && time.Since(began) > time.Second {
			retries = outage{} // the server was back in between
		}
		if !errors.Is(err, client.ErrDisconnected) && !errors.Is(err, client.ErrUnreachable) || !retries.wait(ctx) {
			return exit, err
		}
	}
}

// feed copies stdin to the job. If a connection breaks under a piece, nobody
// knows whether it arrived. A person sees that and types again; for any other
// input it is an error, since the job would go on with wrong data.
func (j *job) feed(ctx context.Context, stdin io.Reader, typed bool) error {
	w := j.host.Input(ctx, j.handle, j.id)
	buffer := make([]byte, inputPiece)
	for {
		n, readErr := stdin.Read(buffer)
		if errors.Is(readErr, syscall.EBADF) { // as nohup leaves it
			readErr = io.EOF
		}
		var retries outage
		_, err := w.Write(buffer[:n])
		for retries.afterRefusal(ctx, err) {
			_, err = w.Write(buffer[:n])
		}
		if err == nil && errors.Is(readErr, io.EOF) {
			// Ending the input twice does no harm.
			for err = w.Close(); retries.afterRefusal(ctx, err) || errors.Is(err, client.ErrDisconnected) && retries.wait(ctx); {
				err = w.Close()
			}
		}
		_, refused := errors.AsType[*client.Error](err)
		switch {
		case errors.Is(err, io.ErrClosedPipe), errors.Is(err, client.ErrNoSuchJob), errors.Is(err, client.ErrUnknownHandle):
			return nil // the job wants no more, and Attach will say how it ended
		case typed && (refused || errors.Is(err, client.ErrDisconnected)) && readErr == nil:
		case err != nil:
			return err
		case errors.Is(readErr, io.EOF):
			return nil
		case readErr != nil:
			return readErr
		}
	}
}

// An outage paces the attempts to reach a server that is restarting, or a paused container.
type outage struct{ since time.Time }

// afterRefusal is wait for the errors of a request that had no effect and will
// succeed later. A container may be paused for any length of time.
func (o *outage) afterRefusal(ctx context.Context, err error) bool {
	if errors.Is(err, client.ErrWrongState) {
		*o = outage{}
	} else if !errors.Is(err, client.ErrUnreachable) {
		return false
	}
	return o.wait(ctx)
}

// wait pauses, and reports whether another attempt is worthwhile.
func (o *outage) wait(ctx context.Context) bool {
	const pause, longest = 100 * time.Millisecond, 30 * time.Second
	if o.since.IsZero() {
		o.since = time.Now()
	}
	select {
	case <-time.After(pause):
		return time.Since(o.since) < longest
	case <-ctx.Done():
		return false
	}
}
