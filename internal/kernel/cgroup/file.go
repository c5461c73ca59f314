package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// read returns a control file's text without its last newline. It uses bare
// system calls because every job's reply reads several of these files, and
// package os would register each with the poller.
func read(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	text := make([]byte, 0, 4096)
	for {
		text = slices.Grow(text, 1024)
		n, err := unix.Read(fd, text[len(text):cap(text)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return "", &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return strings.TrimSpace(string(text)), nil
		default:
			text = text[:len(text)+n]
		}
	}
}

func write(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	for {
		// A write that reclaims memory gives up at any signal, and the Go
		// runtime sends itself many.
		switch _, err := unix.Write(fd, []byte(value)); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: "write " + value + " to", Path: path, Err: err}
		}
	}
}

// update is write for a file whose every write makes the kernel visit all groups.
func update(path, value string) error {
	if old, err := read(path); err == nil && old == value {
		return nil
	}
	return write(path, value)
}

// readNumber reads a file that holds one number, or "max" for the largest.
func readNumber(path string) (uint64, error) {
	text, err := read(path)
	if err != nil {
		return 0, err
	}
	if text == "max" {
		return math.MaxUint64, nil
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", path, err)
	}
	return n, nil
}

// readTable reads a file of "name number" lines.
func readTable(path string) (map[string]uint64, error) {
	text, err := read(path)
	if err != nil {
		return nil, err
	}
	table := make(map[string]uint64, strings.Count(text, "\n")+1)
	for line := range strings.SplitSeq(text, "\n") {
		name, value, _ := strings.Cut(line, " ")
		if n, err := strconv.ParseUint(value, 10, 64); err == nil {
			table[name] = n
		}
	}
	return table, nil
}

func decimal(n uint64) string { return strconv.FormatUint(n, 10) }

// poll calls try until it is done or fails, or ctx ends. Most waits here are
// over within a millisecond, so the pause starts short and grows.
func poll(ctx context.Context, try func() (done bool, err error)) error {
	const first, longest = 250 * time.Microsecond, 50 * time.Millisecond
	for pause := first; ; pause = min(2*pause, longest) {
		if done, err := try(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}
