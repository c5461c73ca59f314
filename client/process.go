package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/warden/warden/internal/job/outcome"
	"github.com/warden/warden/proto"
)

// Exec starts a process and returns its job id. Unless it discards its output,
// the process blocks once 8 MiB of a stream wait for [Client.Attach].
func (c *Client) Exec(ctx context.Context, request *proto.ExecRequest) (uint32, error) {
	response, err := call[*proto.ExecResponse](ctx, c, request)
	return response.GetJobId(), err
}

// Resize changes the size of a process's terminal.
func (c *Client) Resize(ctx context.Context, handle string, job uint32, rows, columns uint32) error {
	return send(ctx, c, &proto.ResizeRequest{Handle: &handle, JobId: &job, Terminal: &proto.TerminalSize{Rows: &rows, Columns: &columns}})
}

// Signal signals a job's top process, or its process group.
func (c *Client) Signal(ctx context.Context, request *proto.SignalRequest) error {
	return send(ctx, c, request)
}

// Output is where an Attach writes and how far it has come. After a broken
// connection, passing the same Output again goes on where it left off.
type Output struct {
	// A nil writer discards.
	Stdout, Stderr io.Writer
	// The offsets are those of the next byte wanted. They skip ahead over bytes
	// that the server no longer keeps.
	StdoutOffset, StderrOffset uint64
	// NoWait asks only for the output so far.
	NoWait bool
	// Keep has the server remember the job after its exit has been delivered.
	Keep bool
}

// Attach writes the output of any job to out until the job ends, and returns how
// it ended. With NoWait that is nil if it still runs, and GetOutcome then gives
// RUNNING. A slow writer slows a process down; nothing is dropped.
func (c *Client) Attach(ctx context.Context, handle string, job uint32, out *Output) (*proto.ExitStatus, error) {
	request := &proto.AttachRequest{
		Handle: &handle, JobId: &job, NoWait: &out.NoWait, Keep: &out.Keep,
		StdoutOffset: new(out.StdoutOffset), StderrOffset: new(out.StderrOffset),
	}
	last, err := follow(ctx, c, request, func(frame *proto.AttachResponse, data bulk) (bool, error) {
		return frame.Exit != nil || frame.GetRunning(), errors.Join(
			deliver(out.Stdout, &out.StdoutOffset, frame.GetOffset(), data[attachStdout]),
			deliver(out.Stderr, &out.StderrOffset, frame.GetOffset(), data[attachStderr]))
	})
	outcome.Complete(last.GetExit())
	return last.GetExit(), err
}

// deliver writes data, which stands at offset in its stream, and moves next past it.
func deliver(w io.Writer, next *uint64, offset uint64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	n, err := cmp.Or(w, io.Discard).Write(data)
	*next = offset + uint64(n)
	return err
}

// Input returns the standard input of a process that was started with Stdin or
// a terminal. Write waits until the process has taken the data, and fails with
// [io.ErrClosedPipe] once it takes no more. Close ends the input. Both are
// bound to ctx.
func (c *Client) Input(ctx context.Context, handle string, job uint32) io.WriteCloser {
	return input(func(data []byte, end bool) (bool, error) {
		response, err := call[*proto.InputResponse](ctx, c, &proto.InputRequest{Handle: &handle, JobId: &job, Data: data, Close: &end})
		return response.GetClosed(), err
	})
}

type input func(data []byte, end bool) (closed bool, err error)

func (in input) Write(data []byte) (n int, err error) {
	for piece := range slices.Chunk(data, pieceSize) {
		closed, err := in(piece, false)
		if err != nil {
			return n, err
		}
		if closed {
			return n, io.ErrClosedPipe
		}
		n += len(piece)
	}
	return n, nil
}

func (in input) Close() error {
	_, err := in(nil, true)
	return err
}
