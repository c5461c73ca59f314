package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/proto"

	"golang.org/x/sys/unix"
)

const memoryLimit = 256 << 20

const extraWarmKey = "server.extra_warm_containers"

// A warden is a server with its defaults, and one client of it.
type warden struct {
	*harness.Host
	t       harness.TB
	client  *client.Client
	droplet string
	warm    int
}

func startWarden(t harness.TB, warm bool, options ...harness.Option) *warden {
	w := &warden{t: t, droplet: harness.TempDir(t)}
	if warm {
		defaults, _, err := config.Load("")
		check(t, err)
		w.warm = defaults.Server.WarmContainers
	} else {
		options = append(options, harness.Set("server.warm_containers", 0))
	}
	// Only a pool of a known size shows when the server has come to rest.
	w.Host = harness.Start(t, append([]harness.Option{harness.Set(extraWarmKey, 0)}, options...)...)
	// A fault under load must not take the machine down.
	w.LimitMemory(uint64(kibibytes(t, "/proc/meminfo", "MemTotal")) << 10 / 3 * 2)
	w.client = w.Client()
	w.settle(0)
	return w
}

// ready sends, one at a time, what the DEA sends before it has a container to use.
func (w *warden) ready() (string, error) {
	created, err := w.client.Create(w.Context(), &proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{
		{SrcPath: &w.droplet, DstPath: &w.droplet, Mode: proto.CreateRequest_BindMount_RO.Enum()},
	}})
	if err != nil {
		return "", err
	}
	handle := created.Handle
	for _, req := range []proto.Payload{
		&proto.LimitCpuRequest{Handle: handle, LimitInShares: new(uint64(256))},
		&proto.LimitDiskRequest{Handle: handle, Byte: new(uint64(1 << 30)), Inode: new(uint64(200000))},
		&proto.LimitMemoryRequest{Handle: handle, LimitInBytes: new(uint64(memoryLimit))},
		&proto.NetInRequest{Handle: handle},
		&proto.NetInRequest{Handle: handle},
	} {
		if _, err := w.client.Do(w.Context(), req); err != nil {
			return "", err
		}
	}
	return *handle, w.runTrue(*handle)
}

func (w *warden) runTrue(handle string) error {
	res, err := w.client.Run(w.Context(), &proto.RunRequest{Handle: &handle, Script: new("true")})
	if err == nil && res.GetExitStatus() != 0 {
		err = fmt.Errorf("true exited with %d: %s", res.GetExitStatus(), res.GetStderr())
	}
	return err
}

// ctl returns how long wardenctl took.
func (w *warden) ctl(args ...string) time.Duration {
	began := time.Now()
	if output, err := exec.Command(harness.Binary("wardenctl"), append([]string{"--socket", w.Socket}, args...)...).CombinedOutput(); err != nil {
		w.t.Fatalf("wardenctl %q: %v: %s", args, err, output)
	}
	return time.Since(began)
}

func (w *warden) cycle() error {
	handle, err := w.ready()
	if err != nil {
		return err
	}
	return w.client.Destroy(w.Context(), handle)
}

// timings are the latencies of one container's life.
type timings struct{ ready, run, info, netIn, netOut, destroy series }

// sample times one container's life on a host that has others beside it, and
// leaves the server at rest.
func (w *warden) sample(into *timings, others int) {
	var handle string
	into.ready.time(w.t, func() (err error) { handle, err = w.ready(); return err })
	into.run.time(w.t, func() error { return w.runTrue(handle) })
	into.info.time(w.t, func() error { _, err := w.client.Info(w.Context(), handle); return err })
	into.netIn.time(w.t, func() error { _, err := w.client.NetIn(w.Context(), &proto.NetInRequest{Handle: &handle}); return err })
	into.netOut.time(w.t, func() error {
		return w.client.NetOut(w.Context(), &proto.NetOutRequest{Handle: &handle, Network: new("192.0.2.0/24")})
	})
	into.destroy.time(w.t, func() error { return w.client.Destroy(w.Context(), handle) })
	w.settle(others)
}

// settle waits until the depot holds only the given number of containers and
// the warm ones, and the server has stopped working. It returns when that was.
func (w *warden) settle(containers int) time.Time { return w.settleWithin(containers, 0) }

// settleWithin is settle for a pool that may have grown by up to slack.
func (w *warden) settleWithin(containers, slack int) (at time.Time) {
	window := 40 * time.Millisecond
	if slack > 0 {
		window *= 10 // The pool pauses before it grows.
	}
	harness.Eventually(w.t, func() error {
		entries, err := os.ReadDir(w.Depot)
		if err != nil {
			return err
		}
		if extra := len(entries) - 2 - containers - w.warm; extra < 0 || extra > slack { // features.json and .warden
			return fmt.Errorf("the depot has %+d containers", extra)
		}
		at = time.Now()
		before := cpuTime(w.Pid())
		time.Sleep(window)
		if cpuTime(w.Pid())-before > window/100 {
			return errors.New("the server is busy")
		}
		return nil
	})
	return at
}

// cpuTime adds up the time that the processes have run, in threads that have ended too.
func cpuTime(pids ...int) (total time.Duration) {
	const schedulerClock = 2 // CPUCLOCK_SCHED
	for _, pid := range pids {
		var ran unix.Timespec
		_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &ran) // The process may just have ended.
		total += time.Duration(ran.Nano())
	}
	return total
}
