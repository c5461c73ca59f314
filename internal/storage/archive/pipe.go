package archive

import (
	"cmp"
	"io"
)

// Pipe runs write and read at the two ends of a pipe, and reports the error
// that came first: the other is its consequence. The reader gets all that was
// written, whatever the writer returns, and learns from the stream's end mark
// whether that is complete.
func Pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		written <- write(w)
		_ = w.Close()
	}()
	err := read(r)
	if err == nil {
		// An unpacker stops at the end mark, before the padding and the writer's verdict.
		_, _ = io.Copy(io.Discard, r)
		return <-written
	}
	select {
	case first := <-written:
		return cmp.Or(first, err)
	default:
		r.CloseWithError(err)
		return err
	}
}
