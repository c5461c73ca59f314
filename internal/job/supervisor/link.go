package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/sockpath"
)

const redialWait = 200 * time.Millisecond

// A link is the connection to init.
type link struct {
	conn *net.UnixConn
	// turn is held while sending. Unlike a mutex, waiting for it can be given up.
	turn chan struct{}
}

// dial connects to init. Only a socket that nobody holds means that init is
// dead; a shortage of descriptors, say, does not.
func (s *Supervisor) dial() (*link, error) {
	for warned := false; ; warned = true {
		conn, err := sockpath.Dial("unixpacket", filepath.Join(s.opts.Dir, socketName))
		if err == nil {
			return &link{conn: conn, turn: make(chan struct{}, 1)}, nil
		}
		if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if !warned {
			s.opts.Log.Warn("cannot reach warden-init yet", "error", err)
		}
		select {
		case <-time.After(redialWait):
		case <-s.open.Done():
			return nil, ErrClosed
		}
	}
}

// send sends m whole or not at all. It blocks while a paused init's queue is full.
func (l *link) send(ctx context.Context, m initwire.Message, files ...*os.File) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = l.conn.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	_, _, err := l.conn.WriteMsgUnix(initwire.Encode(m), rights, nil)
	if !stop() {
		<-interrupted
		_ = l.conn.SetWriteDeadline(time.Time{})
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return context.Cause(ctx)
	case errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, net.ErrClosed):
		return ErrInitGone
	}
	return fmt.Errorf("send to warden-init: %w", err)
}

// receive returns the next report. Descriptors that come with it are never
// installed, because it offers the kernel no room for them.
func (l *link) receive(buffer []byte) (initwire.Message, error) {
	for {
		n, err := l.conn.Read(buffer)
		if errors.Is(err, unix.ECONNRESET) { // reported once, ahead of what is still queued
			continue
		}
		if err != nil {
			return nil, err
		}
		if m, err := initwire.Decode(buffer[:n]); !errors.Is(err, initwire.ErrUnknownKind) {
			return m, err
		}
	}
}

// send sends m once init is ready for it.
func (s *Supervisor) send(ctx context.Context, m initwire.Message, files ...*os.File) error {
	if err := s.Ready(ctx); err != nil {
		return err
	}
	err := s.link.send(ctx, m, files...)
	if err != nil && s.open.Err() != nil {
		return ErrClosed
	}
	return err
}

// call sends a request that holds c, and waits for init's answer. over, unless
// nil, runs when init is done with the request, which may be after ctx has ended.
func (s *Supervisor) call(ctx context.Context, c *initwire.Call, m initwire.Message, over func(), files ...*os.File) error {
	var outcome error
	answered := make(chan struct{})
	s.mu.Lock()
	s.lastCall++
	c.Seq = s.lastCall
	s.calls[c.Seq] = func(errno syscall.Errno) {
		if errno != 0 {
			outcome = errno
		}
		close(answered)
		if over != nil {
			over()
		}
	}
	s.mu.Unlock()
	if err := s.send(ctx, m, files...); err != nil {
		s.answer(c.Seq, 0)
		return err
	}
	if err := s.await(ctx, answered); err != nil {
		return err
	}
	return outcome
}

func (s *Supervisor) answer(seq uint32, errno syscall.Errno) {
	s.mu.Lock()
	deliver := s.calls[seq]
	delete(s.calls, seq)
	s.mu.Unlock()
	if deliver != nil {
		deliver(errno)
	}
}

// sealed returns a memfd that holds data for good. Its pages count as the
// server's memory, not the container's.
func sealed(name string, data []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make a memfd for the %s: %w", name, err)
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err = file.WriteAt(data, 0); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("fill the memfd for the %s: %w", name, err)
	}
	return file, nil
}
