package archive

import (
	"cmp"
	"io"
)

// Pipe runs write and read at the two ends of a pipe, and reports the error
// that came first: the other is its consequence.
func Pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(w)
		written <- err
		w.CloseWithError(err)
	}()
	err := read(r)
	if err == nil {
		// An unpacker stops at the end mark, before its padding and the sender's verdict.
		_, _ = io.Copy(io.Discard, r) // that verdict is in written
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
