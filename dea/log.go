package dea

import (
	"bytes"
	"context"
	"errors"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// ReadLog is [Instance.Logs] with both streams in order, their times, and the
// request's Follow, Tail and Since; see [client.Client.Logs].
//
// An instance that an older release started has no log. Its chunks have no times,
// standard output so far comes before standard error so far, and Since is refused.
func (i *Instance) ReadLog(ctx context.Context, request *proto.LogsRequest, visit func(*proto.LogsResponse) error) (ended string, err error) {
	if i.job == 0 {
		return "", nil
	}
	request = clone(request)
	request.Handle, request.JobId = &i.Handle, &i.job
	exit, info, err := i.await(ctx, request.GetFollow(), func() (*proto.ExitStatus, error) { return i.server.Logs(ctx, request, visit) })
	if errors.Is(err, client.ErrUnsupported) || errors.Is(err, client.ErrInvalid) {
		return i.readSpools(ctx, request, visit)
	}
	return i.ending(exit, info, err)
}

// readSpools stands in for a log that the instance does not have.
func (i *Instance) readSpools(ctx context.Context, request *proto.LogsRequest, visit func(*proto.LogsResponse) error) (ended string, err error) {
	if request.Since != nil {
		return "", fault.Unsupported.Of(fault.Feature).New("its output has no times, because it was started without the feature logs", "start the app again")
	}
	var sofar []*proto.LogsResponse_Chunk
	emit := func(chunk *proto.LogsResponse_Chunk) error {
		sofar = append(sofar, chunk)
		return nil
	}
	writer := func(stderr bool) chunkWriter {
		return func(data []byte) error {
			return emit(&proto.LogsResponse_Chunk{Data: bytes.Clone(data), Stderr: &stderr, Continues: new(true)})
		}
	}
	out := &client.Output{Stdout: writer(false), Stderr: writer(true), NoWait: true, Keep: true}
	if ended, err = i.ending(i.follow(ctx, out)); err != nil {
		return "", err
	}
	if request.Tail != nil {
		sofar = lastLines(sofar, request.GetTail())
	}
	if err := visit(&proto.LogsResponse{Chunks: sofar}); err != nil || !request.GetFollow() {
		return ended, err
	}
	emit = func(chunk *proto.LogsResponse_Chunk) error {
		return visit(&proto.LogsResponse{Chunks: []*proto.LogsResponse_Chunk{chunk}})
	}
	out.NoWait = false
	return i.ending(i.follow(ctx, out))
}

type chunkWriter func([]byte) error

func (w chunkWriter) Write(data []byte) (int, error) { return len(data), w(data) }

// lastLines returns the last n lines of each stream, since nothing says which are later.
func lastLines(chunks []*proto.LogsResponse_Chunk, n uint64) (last []*proto.LogsResponse_Chunk) {
	for _, stderr := range []bool{false, true} {
		var data []byte
		for _, chunk := range chunks {
			if chunk.GetStderr() == stderr {
				data = append(data, chunk.GetData()...)
			}
		}
		start := len(data)
		for left := n; left > 0 && start > 0; left-- {
			start = bytes.LastIndexByte(data[:start-1], '\n') + 1
		}
		last = append(last, &proto.LogsResponse_Chunk{Data: data[start:], Stderr: &stderr})
	}
	return last
}
