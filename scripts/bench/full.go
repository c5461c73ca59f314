package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/proto"
)

// fullHost compares one server with itself, empty and then full.
func (r *run) fullHost(t harness.TB) {
	room, noteLoops := r.containers+64, removeLoopsAfter(t)
	w := startWarden(t, true, harness.Set("network.pool_start_address", "10.254.0.0"), harness.Set("network.pool_size", room),
		harness.Set("user.pool_size", room), harness.Set("port.pool_start_port", 10000), harness.Set("port.pool_size", 2*room))
	var empty, full timings
	step("the empty host")
	for range r.samples {
		w.sample(&empty, 0)
	}
	serverBefore, kernelBefore := pss(t, w.Pid()), kernelMemory(t)

	step("filling it")
	var group errgroup.Group
	group.SetLimit(clients)
	for range r.containers {
		group.Go(func() error { _, err := w.ready(); return err })
	}
	err := group.Wait()
	noteLoops(w.Host)
	check(t, err)
	w.settle(r.containers)
	step("idle")
	r.idle(w, serverBefore, kernelBefore)

	step("the full host")
	for range r.samples {
		w.sample(&full, r.containers)
	}
	with := fmt.Sprintf(" beside %d others", r.containers)
	r.report.compare("Ready"+with, full.ready, "empty", empty.ready, 1.5)
	r.report.compare("NetIn"+with, full.netIn, "empty", empty.netIn, 1.5)
	r.report.compare("NetOut"+with, full.netOut, "empty", empty.netOut, 1.5)
	r.report.compare("Run"+with, full.run, "empty", empty.run, 1.5)
	r.report.compare("Info"+with, full.info, "empty", empty.info, 2)

	var bulk series
	for range 5 {
		bulk.time(t, func() error { _, err := w.client.BulkInfo(w.Context(), &proto.BulkInfoRequest{}); return err })
	}
	r.report.note(fmt.Sprintf("BulkInfo of %d", r.containers), figure(bulk.median())+" ms")
	step("restarts")
	r.restart(w)
	step("emptying it")
}

// checkProcessIDs keeps the full host from taking the machine's last process ids. Only
// the machine's own PID namespace shows its limit.
func (r *run) checkProcessIDs() error {
	const spare = 2000
	limit, err := os.ReadFile("/proc/sys/kernel/pid_max")
	if err != nil {
		return err
	}
	most, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	// The kernel keeps a thread for each disk image.
	if need := r.containers*(initwire.Threads+1) + spare; err == nil && need > most {
		return fmt.Errorf("%d containers need a kernel.pid_max of %d, and it is %d: raise it, or lower -containers", r.containers, need, most)
	}
	return err
}

func (r *run) idle(w *warden, serverBefore, kernelBefore float64) {
	n := float64(r.containers)
	pids := slices.Compact(slices.Sorted(slices.Values(w.Procs())))
	inits := slices.DeleteFunc(pids, func(pid int) bool {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		return string(name) != "warden-init\n"
	})
	init, server := pss(w.t, inits...)/float64(len(inits))/1024, (pss(w.t, w.Pid())-serverBefore)/n/1024
	r.report.bound("Idle container, Pss", fmt.Sprintf("%.2f MiB: init %.2f, server %.2f", init+server, init, server), "0.6 MiB", init+server <= 0.6)
	r.report.note("Idle container, kernel memory", fmt.Sprintf("%.2f MiB", (kernelMemory(w.t)-kernelBefore)/n/1024))

	const window = 20 * time.Second
	initsBefore, serverWas := cpuTime(inits...), cpuTime(w.Pid())
	time.Sleep(window)
	share := func(used time.Duration) float64 { return 100 * used.Seconds() / window.Seconds() }
	r.report.note(fmt.Sprintf("Idle CPU of %d containers", r.containers), fmt.Sprintf("server %.2f%%, all inits %.2f%% of one core",
		share(cpuTime(w.Pid())-serverWas), share(cpuTime(inits...)-initsBefore)))
}

// restart times both kinds of restart while a mapped connection echoes without pause.
func (r *run) restart(w *warden) {
	c := w.Create(nil)
	port, address := c.NetIn()
	c.Spawn(fmt.Sprintf("exec busybox nc -l -p %d -e cat", port))
	var conn net.Conn
	harness.Eventually(w.t, func() (err error) { conn, err = w.Outside.Dial("tcp", address); return err })
	defer func() { _ = conn.Close() }()
	stop, echoing := make(chan struct{}), make(chan error, 1)
	go func() { echoing <- echo(conn, stop) }()

	var restarts series
	for _, end := range []func(){w.Drain, w.Kill} {
		w.settle(r.containers + 1)
		restarts.time(w.t, func() error {
			end()
			w.Start()
			return w.runTrue(c.Handle)
		})
	}
	close(stop)
	check(w.t, <-echoing)
	handles, err := w.client.List(w.Context())
	if check(w.t, err); len(handles) != r.containers+1 {
		w.t.Fatalf("%d containers came back", len(handles))
	}
	r.report.bound(fmt.Sprintf("Restart with %d", r.containers),
		fmt.Sprintf("%.2f s with a drain, %.2f s after `kill -9`; the mapped connection held", restarts[0].Seconds(), restarts[1].Seconds()),
		"5 s", slices.Max(restarts) <= 5*time.Second)
}

func echo(conn net.Conn, stop <-chan struct{}) error {
	for {
		_ = conn.SetDeadline(time.Now().Add(harness.Patience()))
		_, err := conn.Write([]byte{'.'})
		if err == nil {
			_, err = io.ReadFull(conn, make([]byte, 1))
		}
		if err != nil {
			return fmt.Errorf("the mapped connection broke: %w", err)
		}
		select {
		case <-stop:
			return nil
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// kibibytes adds up lines such as "Pss: 512 kB" of a file in /proc.
func kibibytes(t harness.TB, path string, keys ...string) (total float64) {
	text, err := os.ReadFile(path)
	check(t, err)
	for line := range strings.Lines(string(text)) {
		if key, rest, _ := strings.Cut(line, ":"); slices.Contains(keys, key) {
			var value float64
			_, err := fmt.Sscan(rest, &value)
			check(t, err)
			total += value
		}
	}
	return total
}

func pss(t harness.TB, pids ...int) (total float64) {
	for _, pid := range pids {
		total += kibibytes(t, fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Pss")
	}
	return total
}

// kernelMemory leaves out what the kernel can reclaim. Stacks are in VmallocUsed.
func kernelMemory(t harness.TB) float64 {
	return kibibytes(t, "/proc/meminfo", "SUnreclaim", "PageTables", "Percpu", "VmallocUsed")
}
