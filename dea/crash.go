package dea

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/app/handles"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/archive"
	"github.com/warden/warden/proto"
)

// outputTail is how much of an app's output a report shows.
const outputTail = 4 << 10

// outputLimitStatus is all that an older server says of a job that printed too much.
const outputLimitStatus = 255

// A Crash is the end of an app that was not stopped.
type Crash struct {
	// Reason is the container's event, such as "out of memory", or else how the
	// app ended, such as "exit status 1".
	Reason string
	// Exit is nil if another client has collected the job's result.
	Exit *proto.ExitStatus
	// Output is the end of what the app wrote.
	Output string
	// LogDir holds stdout.log, stderr.log and the container's logs directory. It is
	// empty if the agent has no CrashDir.
	LogDir string
}

// Wait returns when the app ends, and outlasts restarts of the server. It returns
// nil if the instance was stopped or destroyed. After a crash it saves the logs
// and destroys the container; if either fails, it returns the crash and an error.
func (i *Instance) Wait(ctx context.Context) (*Crash, error) {
	exit, info, err := i.follow(ctx, discarding())
	if err != nil || State(labelOf(info, phaseLabel)) == Stopping {
		return nil, unlessGone(err)
	}
	crash := &Crash{Reason: reason(exit, info), Exit: exit, Output: i.lastOutput(ctx)}
	if i.agent.options.CrashDir != "" {
		crash.LogDir, err = i.saveLogs(ctx, i.agent.options.CrashDir)
	}
	return crash, errors.Join(err, i.destroy(ctx))
}

// Logs writes the app's output so far; the server keeps at least the last MiB of
// each stream. With follow it goes on until the app ends, also across restarts of
// the server. It returns how the app ended, in the words of [Crash.Reason], or "" if
// it is still running or was stopped.
func (i *Instance) Logs(ctx context.Context, stdout, stderr io.Writer, follow bool) (ended string, err error) {
	if i.job == 0 {
		return "", nil
	}
	return i.ending(i.follow(ctx, &client.Output{Stdout: stdout, Stderr: stderr, NoWait: !follow, Keep: true}))
}

// ending says how the app ended, or nothing if it is still running or was stopped.
func (i *Instance) ending(exit *proto.ExitStatus, info *proto.InfoResponse, err error) (string, error) {
	if err != nil || stateOf(info, uint64(i.job)) == Stopping || exit == nil && stateOf(info, uint64(i.job)) != Crashed {
		return "", unlessGone(err)
	}
	return reason(exit, info), nil
}

// discarding asks for no output, only for the end.
func discarding() *client.Output {
	return &client.Output{StdoutOffset: math.MaxInt64, StderrOffset: math.MaxInt64, Keep: true}
}

// follow attaches to the app's job, and returns its exit with the container's state after it.
func (i *Instance) follow(ctx context.Context, out *client.Output) (exit *proto.ExitStatus, info *proto.InfoResponse, err error) {
	if i.job == 0 {
		return nil, nil, fault.WrongState.Of(fault.Container).Errorf("%s is still starting", i.Handle)
	}
	return i.await(ctx, !out.NoWait, func() (*proto.ExitStatus, error) { return i.server.Attach(ctx, i.Handle, i.job, out) })
}

// await is follow for any request that reads the job's output, and that resumes when repeated.
func (i *Instance) await(ctx context.Context, waits bool, read func() (*proto.ExitStatus, error)) (exit *proto.ExitStatus, info *proto.InfoResponse, err error) {
	attempt := func() (err error) {
		if exit, err = read(); err != nil && !errors.Is(err, client.ErrNoSuchJob) {
			return err
		}
		info, err = i.info(ctx)
		return err
	}
	if waits {
		err = persist(ctx, attempt)
	} else {
		err = attempt()
	}
	return exit, info, err
}

func reason(exit *proto.ExitStatus, info *proto.InfoResponse) string {
	// This event ends one job, not the container, so it may be about another.
	events := slices.DeleteFunc(slices.Clone(info.GetEvents()), func(event string) bool {
		return event == "command exceeded maximum output" && exit.GetOutcome() != proto.ExitStatus_OUTPUT_LIMIT && exit.GetCode() != outputLimitStatus
	})
	exit = cmp.Or(exit, info.GetMain().GetLastExit())
	switch {
	case len(events) > 0:
		return strings.Join(events, ", ")
	case exit == nil:
		return "another client collected its exit status"
	case info.GetMain() != nil && exit.GetOutcome() == proto.ExitStatus_OUT_OF_MEMORY:
		return "out of memory"
	case info.GetMain() != nil && exit.GetOutcome() == proto.ExitStatus_LOST:
		return "lost with its container"
	case exit.Signal != nil:
		return fmt.Sprintf("killed by signal %d", exit.GetSignal())
	default:
		return fmt.Sprintf("exit status %d", exit.GetCode())
	}
}

// lastOutput returns the end of each stream, or what it could get of them.
func (i *Instance) lastOutput(ctx context.Context) string {
	stdout, stderr := &tail{limit: outputTail / 2}, &tail{limit: outputTail / 2}
	_, _ = i.Logs(ctx, stdout, stderr, false)
	if text := stdout.String(); text != "" && !strings.HasSuffix(text, "\n") {
		return text + "\n" + stderr.String()
	}
	return stdout.String() + stderr.String()
}

func (i *Instance) saveLogs(ctx context.Context, parent string) (string, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, handles.Of(filepath.Base(i.Name), i.Index, 1)+time.Now().UTC().Format("-20060102T150405-"))
	if err != nil {
		return "", err
	}
	stdout, stderr := &tail{limit: maxFile}, &tail{limit: maxFile}
	_, err = i.Logs(ctx, stdout, stderr, false)
	err = errors.Join(err,
		os.WriteFile(filepath.Join(dir, "stdout.log"), []byte(stdout.String()), 0o600),
		os.WriteFile(filepath.Join(dir, "stderr.log"), []byte(stderr.String()), 0o600),
		archive.Pipe(func(w io.Writer) error {
			return i.server.GetFiles(ctx, &proto.GetFilesRequest{Handle: &i.Handle, Path: new(home + "/logs/")}, w)
		}, func(r io.Reader) error {
			return archive.Unpack(r, filepath.Join(dir, "logs")+"/", archive.Options{})
		}))
	if err != nil {
		err = fmt.Errorf("save the logs of %s: %w", i.Handle, err)
	}
	return dir, err
}

// A tail keeps the last bytes written to it.
type tail struct {
	limit int
	data  []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.data = append(t.data, data...)
	t.data = t.data[max(0, len(t.data)-t.limit):]
	return len(data), nil
}

func (t *tail) String() string { return string(t.data) }
