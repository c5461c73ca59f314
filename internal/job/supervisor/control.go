package supervisor

import (
	"context"
	"errors"
	"syscall"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/initwire"
)

const maxSignal = 64

// Input returns once the job's standard input has taken data, and then ends the
// input if last is set. closed says that the job did not take it all. If ctx ends
// first, the data may still be delivered.
func (j *Job) Input(ctx context.Context, data []byte, last bool) (closed bool, err error) {
	switch err := j.feed(ctx, data, last); {
	case errors.Is(err, syscall.EPIPE) || errors.Is(err, ErrInitGone):
		return true, nil
	case err != nil:
		return false, err
	}
	return false, nil
}

func (j *Job) feed(ctx context.Context, data []byte, last bool) error {
	if err := j.s.need(ctx, feature.Processes); err != nil {
		return err
	}
	select {
	case j.inputTurn <- struct{}{}:
	case <-j.s.alive.Done():
		return context.Cause(j.s.alive)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	over := func() { <-j.inputTurn }
	memfd, err := sealed("input", data)
	if err != nil {
		over()
		return err
	}
	defer closeFiles(memfd)
	request := &initwire.Input{Call: initwire.Call{Job: j.id}, Close: last}
	return j.s.call(ctx, &request.Call, request, over, memfd)
}

// Resize sets the size of the job's terminal. It does nothing once the job has ended.
func (j *Job) Resize(ctx context.Context, rows, columns uint32) (err error) {
	request := &initwire.Resize{}
	if request.Rows, request.Columns, err = terminalSize(rows, columns); err != nil {
		return err
	}
	if !j.Terminal {
		return fault.Invalid.Of(fault.Job).Errorf("job %d has no terminal", j.id)
	}
	return j.control(ctx, &request.Call, request)
}

// Signal signals the job's top process, or its whole process group. It does
// nothing once the job has ended.
func (j *Job) Signal(ctx context.Context, signal uint32, group bool) error {
	if err := checkSignal(signal); err != nil {
		return err
	}
	request := &initwire.Signal{Signal: signal, Group: group}
	return j.control(ctx, &request.Call, request)
}

func checkSignal(signal uint32) error {
	if signal < 1 || signal > maxSignal {
		return fault.Invalid.Errorf("there is no signal %d; they are numbered 1 to %d", signal, maxSignal)
	}
	return nil
}

func (j *Job) control(ctx context.Context, c *initwire.Call, request initwire.Message) error {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTime, errNoAnswer)
	defer cancel()
	c.Job = j.id
	err := j.s.need(ctx, feature.Processes)
	if err == nil {
		err = j.s.call(ctx, c, request, nil)
	}
	if errors.Is(err, ErrInitGone) { // and the job with it
		return nil
	}
	return err
}
