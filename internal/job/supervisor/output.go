package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/initwire"
)

const (
	chunkSize   = 256 << 10
	inPlaceSize = 512 << 10
	// processTail is how much of each stream of a process Output returns.
	processTail = 4 << 20
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// From says where Follow begins.
type From struct {
	Stdout, Stderr uint64
	// Tail asks for what is kept of a job that discards its output.
	Tail bool
	// NoWait ends Follow after the output so far, with [ErrRunning] if there may be more.
	NoWait bool
	// InPlace lets chunks be left in their file.
	InPlace bool
}

// A Chunk is a piece of a job's output, valid during the call that gets it.
type Chunk struct {
	Stream Stream
	Offset uint64
	Size   int
	// The bytes are in Data or, if File is set, at Offset in it, for good.
	Data []byte
	File *os.File
}

// Output returns the output of a job that has ended: all of a script's, none if
// it was discarded, and the end of a process's. The readers work until done is called.
func (j *Job) Output() (stdout, stderr *io.SectionReader, done func(), err error) {
	if j.Spool == initwire.Tail {
		nothing := strings.NewReader("")
		return io.NewSectionReader(nothing, 0, 0), io.NewSectionReader(nothing, 0, 0), func() {}, nil
	}
	if err := j.damage(); err != nil {
		return nil, nil, nil, err
	}
	spools, release, err := j.open()
	if err != nil {
		return nil, nil, nil, err
	}
	lengths, err := measure(spools)
	if err != nil {
		release()
		return nil, nil, nil, err
	}
	var readers [2]*io.SectionReader
	for i, length := range lengths {
		size := length
		if j.Spool.IsRing() {
			size = min(size, processTail)
		}
		readers[i] = io.NewSectionReader(spools[i], int64(length-size), int64(size))
	}
	return readers[Stdout], readers[Stderr], release, nil
}

// damage reports output that was promised and could not be stored.
func (j *Job) damage() error {
	if !isClosed(j.done) || j.result.SpoolErrno == 0 || j.Spool == initwire.Tail {
		return nil
	}
	return fault.Advise(
		fault.Exhausted.Of(fault.Depot).Errorf("the job ended with status %d, but %w: %w", j.result.Status(), ErrOutputLost, j.result.SpoolErrno),
		"free space on the filesystem of the depot")
}

// Follow emits the job's output until it has ended. While emit blocks, so in
// the end does a process.
func (j *Job) Follow(ctx context.Context, from From, emit func(Chunk) error) (Exit, error) {
	if j.Spool == initwire.Tail && !from.Tail {
		return j.Wait(ctx)
	}
	if err := j.follow(ctx, from, streams, emit); err != nil {
		return Exit{}, err
	}
	return j.result.Exit, j.damage()
}

// follow is Follow for some of the streams.
func (j *Job) follow(ctx context.Context, from From, wanted []Stream, emit func(Chunk) error) error {
	spools, release, err := j.open()
	if err != nil {
		return err
	}
	defer release()
	follower := j.join()
	defer follower.leave()
	at := initwire.Offsets{from.Stdout, from.Stderr}
	var lengths initwire.Offsets
	var ended bool
	for first := true; ; first = false {
		if first || !from.NoWait {
			// In this order, or the last output could come between the two looks.
			ended = j.hasEnded()
			if lengths, err = measure(spools); err != nil {
				return err
			}
		}
		idle := true
		for _, stream := range wanted {
			if at[stream] < lengths[stream] {
				idle = false
				if at[stream], err = spools[stream].emit(Chunk{Stream: stream, Offset: at[stream]}, lengths[stream], from.InPlace, emit); err != nil {
					return err
				}
			}
		}
		follower.advance(initwire.Offsets{min(at[0], lengths[0]), min(at[1], lengths[1])})
		switch {
		case idle && ended:
			return nil
		case idle && from.NoWait:
			return ErrRunning
		case idle:
			err = j.awaitOutput(ctx, lengths)
		case !ended && j.s.open.Err() != nil:
			err = ErrClosed
		default:
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func measure(spools [2]spool) (lengths initwire.Offsets, err error) {
	for i, spool := range spools {
		if lengths[i], err = spool.length(); err != nil {
			return lengths, fmt.Errorf("read the job's output: %w", err)
		}
	}
	return lengths, nil
}

// emit fills in the chunk that begins at or after c.Offset, and returns its end.
func (s spool) emit(c Chunk, length uint64, inPlace bool, emit func(Chunk) error) (next uint64, err error) {
	if inPlace && !s.layout.IsRing() {
		c.File, c.Size = s.file, int(min(length-c.Offset, inPlaceSize))
	} else {
		buffer := chunks.Get().(*[chunkSize]byte)
		defer chunks.Put(buffer)
		if c.Offset, c.Data, err = s.read(buffer[:], c.Offset, length); err != nil {
			return 0, fmt.Errorf("read the job's %s: %w", c.Stream, err)
		}
		c.Size = len(c.Data)
	}
	return c.Offset + uint64(c.Size), emit(c)
}

// awaitOutput returns when the streams may be longer than seen, or the job has ended.
func (j *Job) awaitOutput(ctx context.Context, seen initwire.Offsets) error {
	j.s.mu.Lock()
	if j.grown == nil {
		j.grown = make(chan struct{})
	}
	grown := j.grown
	j.s.mu.Unlock()
	// Init must know the job before it is asked about it.
	err := j.s.await(ctx, j.started)
	if err == nil {
		err = j.s.send(ctx, &initwire.Watch{Job: j.id, Seen: seen})
	}
	if err != nil && !errors.Is(err, ErrInitGone) && !isClosed(j.done) {
		return err
	}
	select {
	case <-grown:
	case <-j.done:
	case <-j.s.open.Done():
		_, err := j.Wait(ctx)
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

func (j *Job) wakeFollowers() {
	j.s.mu.Lock()
	defer j.s.mu.Unlock()
	if j.grown != nil {
		close(j.grown)
		j.grown = nil
	}
}
