package dea

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const (
	firstPause, longestPause = 10 * time.Millisecond, 500 * time.Millisecond
	dialTimeout              = 2 * time.Second
)

// awaitHealth returns once the app is healthy, has exited, or is out of time.
func (l *launch) awaitHealth(ctx context.Context) error {
	if l.isMain {
		return l.awaitMain(ctx)
	}
	timeout := l.app.healthTimeout()
	healthy, late := l.accepts, fault.Unavailable.Of(fault.Program).New(
		fmt.Sprintf("nothing accepted a connection on %s within %s", l.Address(), timeout), "the app must listen on 0.0.0.0:$PORT")
	if l.stateFile != "" {
		healthy, late = l.saysRunning, l.errStateFile()
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer time.AfterFunc(timeout, func() { cancel(late) }).Stop()
	watching := make(chan struct{})
	go func() {
		defer close(watching)
		cancel(l.watch(ctx))
	}()
	defer func() { cancel(nil); <-watching }()
	return poll(ctx, func() bool { return healthy(ctx) })
}

// watch returns why the app is no longer running.
func (l *launch) watch(ctx context.Context) error {
	exit, info, err := l.follow(ctx, discarding())
	if err != nil {
		return err
	}
	return errEndedEarly(exit, info)
}

func errEndedEarly(exit *proto.ExitStatus, info *proto.InfoResponse) error {
	return fault.WrongState.Of(fault.Program).Errorf("the app ended before it was healthy: %s", reason(exit, info))
}

func (l *launch) errStateFile() error {
	return fault.Unavailable.Of(fault.Program).Errorf("the state in %q was not RUNNING within %s", l.stateFile, l.app.healthTimeout())
}

func (l *launch) accepts(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := l.agent.options.Dial(ctx, "tcp", l.Address())
	return err == nil && conn.Close() == nil
}

// saysRunning takes a file that is absent or half written for "not yet".
func (l *launch) saysRunning(ctx context.Context) bool {
	text, _, err := l.readFile(ctx, l.stateFile)
	var file struct {
		State string `json:"state"`
	}
	return err == nil && json.Unmarshal([]byte(text), &file) == nil && file.State == "RUNNING"
}

// poll calls done at growing intervals until it is true or ctx ends.
func poll(ctx context.Context, done func() bool) error {
	for pause := firstPause; !done(); pause = min(pause*3/2, longestPause) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
	return nil
}
