package container

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/exchange"
	"github.com/warden/warden/internal/storage/transfer"
	"github.com/warden/warden/proto"
)

const (
	pieceSize                       = 256 << 10
	pieceDataField protowire.Number = 1
)

// BeforePutFiles refuses a container that is not active, and a stray piece.
func (h hooks) BeforePutFiles(req *proto.PutFilesRequest, _ *proto.PutFilesResponse) error {
	if req.Path == nil {
		return errors.New("no upload is under way: the first piece must name a path")
	}
	return h.c.require(active)
}

// DoPutFiles unpacks the tar stream that this piece begins.
func (h hooks) DoPutFiles(req *proto.PutFilesRequest, _ *proto.PutFilesResponse) error {
	ctx, cancel := h.streamContext()
	defer cancel()
	return h.c.inView(req.GetPrivileged(), func(view transfer.View) error {
		// The pieces are read here, so that nothing uses the peer after the reply.
		tar, feed := io.Pipe()
		done := make(chan error, 1)
		go func() {
			err := transfer.Put(ctx, view, req.GetPath(), tar)
			if err == nil {
				_, err = io.Copy(io.Discard, tar) // padding after the archive's end
			}
			_ = tar.CloseWithError(err)
			done <- err
		}()
		err := readPieces(h.peer, req, feed)
		_ = feed.CloseWithError(err)
		if unpackErr := <-done; err == nil {
			return unpackErr
		}
		return err
	})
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
			return errors.New("an upload is under way: only its pieces may be sent until the last")
		}
	}
}

// DoGetFiles sends files as a tar stream.
func (h hooks) DoGetFiles(req *proto.GetFilesRequest, res *proto.GetFilesResponse) error {
	ctx, cancel := h.streamContext()
	defer cancel()
	res.End = new(true)
	return h.c.inView(req.GetPrivileged(), func(view transfer.View) error {
		tar := bufio.NewWriterSize(pieceWriter{h.peer}, pieceSize)
		// A file that cannot be read is an error, but the others still arrive.
		return cmp.Or(transfer.Get(ctx, view, req.GetPath(), tar), tar.Flush())
	})
}

type pieceWriter struct{ peer exchange.Peer }

func (w pieceWriter) Write(data []byte) (int, error) {
	return len(data), w.peer.SendWith(&proto.GetFilesResponse{}, pieceDataField, data)
}

// streamContext ends with the client, the server or the container. A client
// that has stopped reading or writing by the container's end is hung up on, or
// it could keep the container's disk for ever.
func (h hooks) streamContext() (context.Context, func()) {
	ctx := h.peer.Wait()
	stop := context.AfterFunc(h.c.lifetime, h.peer.HangUp)
	return ctx, func() { stop() }
}
