package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A job is one that wardenctl is connected to.
type job struct {
	host   *client.Client
	handle string
	id     uint32
}

// explain adds how to attach again to an error that leaves the job running.
func (j *job) explain(err error) error {
	if errors.Is(err, client.ErrDisconnected) || errors.Is(err, client.ErrUnreachable) {
		return fault.Advise(err, j.reattachAdvice())
	}
	return err
}

func (j *job) reattachAdvice() string {
	return fmt.Sprintf("the job may still be running; see 'wardenctl attach %s %d'", quoteWord(j.handle), j.id)
}

func (j *job) signal(ctx context.Context, number syscall.Signal) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return j.host.Signal(ctx, &proto.SignalRequest{Handle: &j.handle, JobId: &j.id, Signal: new(uint32(number)), Group: new(true)})
}

// forwardingSignals runs follow. Meanwhile the job gets the signals
// that would end wardenctl, and SIGPIPE when its output has no reader left.
func (s *session) forwardingSignals(ctx context.Context, j *job, follow func(context.Context) error) error {
	signals, brokenPipes := make(chan os.Signal, 4), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	signal.Notify(brokenPipes, syscall.SIGPIPE) // makes the write fail instead
	defer signal.Stop(signals)
	defer signal.Stop(brokenPipes)

	detached, leave := context.WithCancelCause(context.WithoutCancel(ctx))
	defer leave(nil)
	if ctx.Err() != nil { // interrupted while the job was starting
		go func() { signals <- syscall.SIGINT }()
	}
	go func() {
		leave(j.forward(detached, signals))
		signal.Stop(signals)
	}()

	err := follow(detached)
	switch {
	case errors.Is(err, syscall.EPIPE) && !errors.Is(err, client.ErrDisconnected):
		_ = j.signal(detached, syscall.SIGPIPE) // it may have ended already
		return exitStatus(signalled + syscall.SIGPIPE)
	case errors.Is(err, context.Canceled):
		s.notef("wardenctl: %s", j.reattachAdvice())
		return context.Cause(detached)
	}
	return err
}

// forward passes signals on until it is time to leave: when one cannot be
// delivered, or the job has survived several.
func (j *job) forward(ctx context.Context, signals <-chan os.Signal) error {
	const maxForwarded = 3
	for n := 1; ; n++ {
		select {
		case <-ctx.Done():
			return nil
		case received := <-signals:
			number := received.(syscall.Signal)
			if err := j.signal(ctx, number); n == maxForwarded || err != nil && !errors.Is(err, client.ErrNoSuchJob) {
				return exitStatus(signalled + number)
			}
		}
	}
}
