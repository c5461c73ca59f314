package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// inputPiece is the most input that goes into one request.
const inputPiece = 512 << 10

// interruptible returns a reader of r that gives up when ctx ends. A plain Read
// would stay blocked, and swallow the next line typed at the prompt. Setting
// O_NONBLOCK instead would affect every process that shares the terminal. Call
// release once no Read is in progress.
func interruptible(ctx context.Context, r io.Reader) (reader io.Reader, release func(), err error) {
	file, ok := r.(*os.File)
	if !ok {
		return r, func() {}, nil
	}
	// Each read becomes a round trip, so let a pipe gather more meanwhile. This
	// fails harmlessly on anything else.
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETPIPE_SZ, inputPiece)
	ended, end, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	unwatch := context.AfterFunc(ctx, func() { _ = end.Close() })
	return &polledFile{ctx, file, ended}, func() {
		unwatch()
		_, _ = end.Close(), ended.Close() // nothing was written
	}, nil
}

type polledFile struct {
	ctx         context.Context
	file, ended *os.File
}

func (p *polledFile) Read(data []byte) (int, error) {
	watched := []unix.PollFd{{Fd: int32(p.file.Fd()), Events: unix.POLLIN}, {Fd: int32(p.ended.Fd()), Events: unix.POLLIN}}
	for {
		switch _, err := unix.Poll(watched, -1); {
		case p.ctx.Err() != nil:
			return 0, p.ctx.Err()
		case err == nil:
			return p.file.Read(data)
		case !errors.Is(err, unix.EINTR):
			return 0, os.NewSyscallError("poll", err)
		}
	}
}

// rawMode makes a terminal pass on each key as it is typed, Ctrl-C included.
func rawMode(keyboard *os.File) (restore func(), err error) {
	cooked, err := term.MakeRaw(int(keyboard.Fd()))
	if err != nil {
		return nil, fmt.Errorf("set up the terminal: %w", err)
	}
	return func() { _ = term.Restore(int(keyboard.Fd()), cooked) }, nil // fails only if the terminal is gone
}

var errDetached = errors.New("detached")

// A detachable reads keys until Ctrl-P Ctrl-Q. It passes Ctrl-P on at once,
// since shells use it too.
type detachable struct {
	keys io.Reader
	last byte
}

func (d *detachable) Read(data []byte) (int, error) {
	const ctrlP, ctrlQ = 0x10, 0x11
	n, err := d.keys.Read(data)
	for i, key := range data[:n] {
		if d.last == ctrlP && key == ctrlQ {
			return i, errDetached
		}
		d.last = key
	}
	return n, err
}
