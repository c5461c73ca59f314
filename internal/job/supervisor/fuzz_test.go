package supervisor

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/sockpath"
)

// script encodes reports as FuzzInitMessages takes them: each after its length.
func script(reports ...initwire.Message) (data []byte) {
	for _, m := range reports {
		packet := initwire.Encode(m)
		data = append(append(data, byte(len(packet))), packet...)
	}
	return data
}

// FuzzInitMessages plays an init that says anything and then dies, to a server
// that has job 1 from before and is starting job 2. Whatever it says, every
// waiter must be answered, and no exit reported twice or for a made-up job.
func FuzzInitMessages(f *testing.F) {
	welcome := &initwire.Welcome{Supported: initwire.Base | initwire.Processes, Required: initwire.Base}
	running, caughtUp := &initwire.Running{Job: 1}, &initwire.CaughtUp{}
	for _, seed := range [][]byte{
		nil,
		{3, 0xff, 0xff, 0xff},
		script(caughtUp),
		script(welcome, welcome),
		script(&initwire.Welcome{Required: 1 << 63}, running),
		script(&initwire.Welcome{Errno: 22}),
		script(welcome, caughtUp, &initwire.Exited{Job: 1}),
		script(welcome, &initwire.Exited{Job: 1, Code: 3}, &initwire.Exited{Job: 1, Signal: 9}, &initwire.Exited{Job: 7}, caughtUp),
		script(welcome, running, caughtUp, &initwire.Started{Job: 2}, &initwire.Output{Job: 2}, &initwire.Done{Seq: 1, Errno: 1 << 20}, &initwire.Exited{Job: 2, SpoolErrno: 28}),
		script(welcome, running, caughtUp, &initwire.Started{Job: 2, Failed: 99, Errno: 2}, &initwire.Started{Job: 1, Failed: 1}, &initwire.Exited{Job: 2}),
		script(welcome, running, caughtUp, &initwire.Spawn{}),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		dir := t.TempDir()
		if err := os.MkdirAll(filepath.Join(dir, jobsName, "1"), 0o755); err != nil {
			t.Fatal(err)
		}
		listener := must(sockpath.Listen("unixpacket", filepath.Join(dir, socketName), 0o600))
		defer func() { _ = listener.Close() }()
		var deaths atomic.Int32
		var exits [3]atomic.Int32
		s := Open(Options{
			Dir: dir, Features: feature.All(),
			OnExit: func(job uint32, _ Exit) { exits[job].Add(1) }, OnInitExit: func() { deaths.Add(1) },
		})
		s.Connect()
		defer s.Close()
		old := must(s.Job(1))
		spawned := make(chan error, 1)
		go func() {
			j, err := s.Spawn(ctx, 2, Script{Attached: true})
			if err == nil {
				_ = j.Signal(ctx, 15, false)
				_, err = j.Follow(ctx, From{}, func(Chunk) error { return nil })
			}
			spawned <- err
		}()

		conn := must(listener.AcceptUnix())
		request := make([]byte, initwire.MaxMessage)
		must(conn.Read(request))
		for len(data) > 0 {
			packet := data[1:min(1+int(data[0]), len(data))]
			data = data[1+len(packet):]
			_, _ = conn.Write(packet) // the server may have hung up
			if bytes.Equal(packet, initwire.Encode(caughtUp)) {
				// Give the Spawn a chance to come, so that what follows can be about it.
				_ = conn.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
				_, _ = conn.Read(request)
			}
		}
		_ = conn.Close()

		if _, err := old.Wait(ctx); err != nil {
			t.Errorf("Wait: %v", err)
		}
		if err := <-spawned; errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errNoAnswer) {
			t.Errorf("Spawn and Follow: %v", err)
		}
		if err := s.await(ctx, nil); !errors.Is(err, ErrInitGone) || deaths.Load() != 1 {
			t.Errorf("init's end: %v, reported %d times", err, deaths.Load())
		}
		if exits[0].Load() != 0 || exits[1].Load() != 1 || exits[2].Load() > 1 {
			t.Errorf("exits of jobs 0 to 2: %d, %d, %d", exits[0].Load(), exits[1].Load(), exits[2].Load())
		}
	})
}
