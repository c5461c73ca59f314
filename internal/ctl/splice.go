package ctl

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
)

// splice copies in to a container's port, and what the port sends to out. When the
// port has no more to send, it calls endOutput and waits for the input to end too.
// With a nil endOutput, it returns at that point.
func splice(ctx context.Context, host *client.Client, handle string, port uint16, in io.Reader, out io.Writer, endOutput func() error) error {
	far, err := host.Dial(ctx, handle, port)
	if err != nil {
		return err
	}
	defer func() { _ = far.Close() }()
	defer context.AfterFunc(ctx, func() { _ = far.Close() })()
	sent, sender := make(chan struct{}), &tunnelWriter{conn: far}
	go func() {
		defer close(sent)
		_, _ = io.Copy(sender, in) // A program may close its side before it has read everything.
		_ = far.(interface{ CloseWrite() error }).CloseWrite()
	}()
	if _, err := io.Copy(out, far); err != nil || endOutput == nil {
		return errors.Join(ctx.Err(), err, sender.close())
	}
	if err := endOutput(); err != nil {
		return err
	}
	<-sent
	return nil
}

// A tunnelWriter remembers that the connection timed out. The kernel reports that
// only once: if a write gets the error, a read sees an ordinary end.
type tunnelWriter struct {
	conn net.Conn

	mu      sync.Mutex // held during a write
	timeout error
}

func (w *tunnelWriter) Write(b []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, err := w.conn.Write(b)
	if errors.Is(err, syscall.ETIMEDOUT) {
		w.timeout = fault.Unavailable.Wrap(err)
	}
	return n, err
}

// close ends a write that is under way, and returns the timeout if there was one.
func (w *tunnelWriter) close() error {
	_ = w.conn.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.timeout
}
