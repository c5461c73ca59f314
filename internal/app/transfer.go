package app

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

const pieceSize = 1 << 20

// Upload replaces one of the files that a server keeps for an app.
func Upload(ctx context.Context, server *client.Client, app, file string, content io.Reader) error {
	piece := make([]byte, pieceSize)
	for offset, more := uint64(0), true; more; offset += pieceSize {
		n, err := io.ReadFull(content, piece)
		if more = err == nil; !more && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if _, err := server.Do(ctx, &proto.WriteAppFileRequest{App: &app, File: &file, Offset: &offset, Data: piece[:n], More: &more}); err != nil {
			return err
		}
	}
	return nil
}

// Download writes one of those files, and gives up once it has passed limit.
func Download(ctx context.Context, server *client.Client, app, file string, w io.Writer, limit uint64) error {
	for offset := uint64(0); offset <= limit; {
		piece, err := ask[*proto.ReadAppFileResponse](ctx, server, &proto.ReadAppFileRequest{App: &app, File: &file, Offset: &offset})
		if err != nil {
			return err
		}
		if _, err := w.Write(piece.GetData()); err != nil || !piece.GetMore() {
			return err
		}
		offset += uint64(len(piece.GetData()))
	}
	return fmt.Errorf("the app's file %s has over %d bytes", file, limit)
}
