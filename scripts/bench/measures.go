package main

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// latency takes turns among all contenders, so that they share the machine's moods.
func (r *run) latency(t harness.TB) {
	warmServer, coldServer, others := startWarden(t, true), startWarden(t, false), newPeers(t)
	var warm, cold timings
	var crun, runc, bash series
	for i := range r.samples {
		warmServer.sample(&warm, 0)
		others.sample(&crun, "crun", "run", fmt.Sprint("crun", i))
		others.sample(&bash, "/bin/bash", "-c", "true")
		coldServer.settle(0) // Right after crun's, its move into a cgroup would be spared a wait.
		coldServer.sample(&cold, 0)
		others.sample(&runc, "runc", "run", fmt.Sprint("runc", i))
	}
	r.report.compare("Ready, warm", warm.ready, "`crun run`", crun, 0.5)
	r.report.compare("Ready, cold", cold.ready, "`runc run`", runc, 1)
	r.report.compare("Run of `true`", warm.run, "bash", bash, 1.3)
	r.report.compare("Destroy", warm.destroy, "`crun run`", crun, 1.5)
	r.report.bars = []bar{
		{"Warden, warm", warm.ready, true}, {"crun run", crun, false}, {"Warden, cold", cold.ready, true}, {"runc run", runc, false},
	}
}

const clients = 4

// cycles counts the time until the last teardown and refill are done, too.
func (r *run) cycles(t harness.TB) {
	w := startWarden(t, true)
	began := time.Now()
	count := r.repeat(t, func(int) error { return w.cycle() })
	ours := count / w.settle(0).Sub(began).Seconds()
	w.Drain()

	others := newPeers(t)
	others.importImage()
	check(t, others.podmanCycle(0))
	began = time.Now()
	count = r.repeat(t, others.podmanCycle)
	theirs := count / time.Since(began).Seconds()
	r.report.rate("Ready-and-destroy cycles", figure(ours)+"/s", "podman: "+figure(theirs)+"/s", ours/theirs, 25)
}

func (r *run) repeat(t harness.TB, cycle func(client int) error) float64 {
	var count atomic.Int64
	var group errgroup.Group
	end := time.Now().Add(r.sustain)
	for client := range clients {
		group.Go(func() error {
			for time.Now().Before(end) {
				if err := cycle(client); err != nil {
					return err
				}
				count.Add(1)
			}
			return nil
		})
	}
	check(t, group.Wait())
	return float64(count.Load())
}

const streamSize = 1 << 30

type counter int64

func (c *counter) Write(b []byte) (int, error) {
	*c += counter(len(b))
	return len(b), nil
}

func (c *counter) complete(err error) error {
	if *c != streamSize {
		return errors.Join(err, fmt.Errorf("got %d bytes of %d", *c, streamSize))
	}
	return err
}

func (r *run) stream(t harness.TB) {
	w := startWarden(t, true, harness.Set("server.job_output_limit", 2*streamSize))
	script := fmt.Sprintf("head -c %d /dev/zero", streamSize)
	handle, err := w.ready()
	check(t, err)
	w.settle(1)
	before := kibibytes(t, fmt.Sprintf("/proc/%d/status", w.Pid()), "VmHWM")
	var attached, ours, pipe series
	for range r.rounds {
		attached.time(t, func() error {
			job, err := w.client.Exec(w.Context(), &proto.ExecRequest{Handle: &handle, Argv: strings.Fields(script)})
			if err != nil {
				return err
			}
			var got counter
			_, err = w.client.Attach(w.Context(), handle, job, &client.Output{Stdout: &got})
			return got.complete(err)
		})
		w.settle(1)
		ours.time(t, func() error {
			job, err := w.client.Spawn(w.Context(), &proto.SpawnRequest{Handle: &handle, Script: &script})
			if err != nil {
				return err
			}
			var got counter
			_, err = w.client.Stream(w.Context(), handle, job, &got, io.Discard)
			return got.complete(err)
		})
		w.settle(1)
		pipe.time(t, func() error {
			var got counter
			cmd := exec.Command("/bin/bash", "-c", script)
			cmd.Stdout = &got
			return got.complete(cmd.Run())
		})
	}
	grew := kibibytes(t, fmt.Sprintf("/proc/%d/status", w.Pid()), "VmHWM") - before
	speed := func(s series) string { return figure(1024/(s.median()/1000)) + " MiB/s" }
	r.report.rate("1 GiB to an attached client", speed(attached), "pipe: "+speed(pipe), pipe.median()/attached.median(), 0.5)
	r.report.rate("1 GiB through Stream", fmt.Sprintf("%s; the server's peak memory grew by %s MiB", speed(ours), figure(grew/1024)),
		"pipe: "+speed(pipe), pipe.median()/ours.median(), 0.5)
}
