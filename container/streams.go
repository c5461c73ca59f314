package container

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/exchange"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/transfer"
	"github.com/warden/warden/proto"
)

const (
	pieceSize                       = 512 << 10
	pieceDataField protowire.Number = 1
)

// BeforePutFiles refuses a container that is not active, and a stray piece.
func (h hooks) BeforePutFiles(req *proto.PutFilesRequest, _ *proto.PutFilesResponse) error {
	if req.Path == nil {
		return fault.Invalid.Errorf("no upload is under way: the first piece must name a path")
	}
	return h.c.require(active)
}

// DoPutFiles unpacks the tar stream that this piece begins.
func (h hooks) DoPutFiles(req *proto.PutFilesRequest, _ *proto.PutFilesResponse) error {
	o := transfer.Options{Privileged: req.GetPrivileged(), Archive: req.GetArchive(), Owner: req.GetOwner()}
	fromClient, toCopy := io.Pipe()
	wait := h.startCopy(fromClient, func(ctx context.Context, files transfer.Container) error {
		return files.Put(ctx, req.GetPath(), o, fromClient)
	})
	err := readPieces(h.peer, req, toCopy)
	_ = toCopy.Close()
	if copyErr := wait(); err == nil || errors.Is(err, io.ErrClosedPipe) {
		return cmp.Or(copyErr, err)
	}
	return err
}

// readPieces writes an upload to w and answers all its pieces but the last.
func readPieces(peer exchange.Peer, piece *proto.PutFilesRequest, w io.Writer) error {
	for handle := piece.GetHandle(); ; {
		if len(piece.GetData()) > 0 {
			if _, err := w.Write(piece.GetData()); err != nil {
				return err
			}
		}
		if piece.GetEnd() {
			return nil
		}
		if err := peer.Send(&proto.PutFilesResponse{}); err != nil {
			return err
		}
		next, err := peer.Next()
		if err != nil {
			return err
		}
		if piece, _ = next.(*proto.PutFilesRequest); piece == nil || piece.GetHandle() != handle || piece.Path != nil {
			return fault.Invalid.Errorf("an upload is under way: only its pieces may be sent until the last")
		}
	}
}

// DoGetFiles sends files as a tar stream.
func (h hooks) DoGetFiles(req *proto.GetFilesRequest, res *proto.GetFilesResponse) error {
	o := transfer.Options{Privileged: req.GetPrivileged(), Archive: req.GetArchive()}
	fromCopy, toClient := io.Pipe()
	wait := h.startCopy(toClient, func(ctx context.Context, files transfer.Container) error {
		return files.Get(ctx, req.GetPath(), o, toClient)
	})
	_, err := io.CopyBuffer(pieceWriter{h.peer}, fromCopy, make([]byte, pieceSize))
	_ = fromCopy.Close()
	res.End = new(true)
	return cmp.Or(err, wait())
}

type pieceWriter struct{ peer exchange.Peer }

func (w pieceWriter) Write(data []byte) (int, error) {
	return len(data), w.peer.SendWith(&proto.GetFilesResponse{}, pieceDataField, data)
}

// startCopy runs the container's side of a stream apart from the client's, so
// that a client that stalls cannot hold up the container's teardown. The copy
// ends with the client or the container, but a drain waits for it. Its end of
// the pipe between the two sides is closed when it ends.
func (h hooks) startCopy(pipe io.Closer, run func(context.Context, transfer.Container) error) (wait func() error) {
	ctx, cancel := context.WithCancel(h.peer.Context())
	stop := context.AfterFunc(h.c.lifetime, cancel)
	context.AfterFunc(ctx, func() { _ = pipe.Close() })
	done := make(chan error, 1)
	go func() {
		defer cancel()
		defer stop()
		done <- h.c.withFiles(func(files transfer.Container) error { return run(ctx, files) })
	}()
	return func() error { return <-done }
}
