package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	chaosClients = 6
	// The server's life is counted in replies, so that a slow machine gets as
	// far as a fast one.
	chaosLongestLife = 80
	// One kill in chaosEarlyKills falls while the server is still recovering.
	chaosEarlyKills = 5

	chaosWitness, chaosWitnessPort = "witness", 8080
)

// TestChaos kills the server again and again under random requests, and after
// each restart compares the server and the kernel with the clients' models.
// WARDEN_CHAOS_KILLS, WARDEN_CHAOS_LIFE and WARDEN_CHAOS_SEED (a number, or
// "random") set the run. The seed fixes each client's dice, but not the scheduler's.
func TestChaos(t *testing.T) {
	kills := uint64(20)
	if harness.InGuest() {
		kills = 3
	}
	kills = chaosSetting(t, "WARDEN_CHAOS_KILLS", kills)
	seed := chaosSetting(t, "WARDEN_CHAOS_SEED", 1)
	longestLife := max(1, int(chaosSetting(t, "WARDEN_CHAOS_LIFE", chaosLongestLife)))
	t.Logf("seed %d, %d kills, each after fewer than %d replies", seed, kills, longestLife)

	// Small pools, so that addresses, ports and uids are reused within the run
	// and a leak from any of them ends it.
	run := newChaosRun(t, seed, harness.Start(t,
		harness.Set("server.container_grace_time", nil),
		harness.Set("server.container_pids_limit", chaosPidsLimit),
		harness.Set("server.warm_containers", 2),
		harness.Set("network.pool_network", "10.254.0.0/24"),
		harness.Set("user.pool_size", 64),
		harness.Set("port.pool_size", 500),
	))
	random := rand.New(rand.NewPCG(seed, 0))
	within := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	early, startUp, reported := 0, 100*time.Millisecond, time.Now()
	kill := uint64(0)
	defer func() { run.report(kill, early) }()
	for kill < kills {
		run.workUntilKilled(random.IntN(longestLife), within(20*time.Millisecond))
		kill++
		run.checkWitness()
		if kill < kills && random.IntN(chaosEarlyKills-1) == 0 {
			run.host.Launch()
			time.Sleep(within(startUp))
			run.host.Kill()
			kill++
			early++
		}
		began := time.Now()
		run.host.Start()
		startUp = time.Since(began)
		if err := run.audit(); err != nil {
			t.Fatalf("after kill %d: %v", kill, err)
		}
		if time.Since(reported) > time.Minute {
			t.Logf("%d kills so far", kill)
			reported = time.Now()
		}
	}
	run.settle()
}

func (r *chaosRun) report(kills uint64, early int) {
	var acknowledged, cut, created int
	kinds := map[string]int{}
	for _, c := range r.clients {
		cut, created = cut+c.cut, created+c.created
		for kind, n := range c.acknowledged {
			acknowledged += n
			kinds[kind] += n
		}
	}
	r.t.Logf("%d kills, %d during recovery; %d requests acknowledged, %d cut short; %d containers, %d jobs",
		kills, early, acknowledged, cut, created, len(r.jobIDs))
	r.t.Logf("acknowledged: %v", kinds)
	if r.app != nil {
		r.t.Logf("%d app commands finished, %d tries cut short", r.app.finished, r.app.cut)
	}
}

func chaosSetting(t *testing.T, name string, fallback uint64) uint64 {
	switch text := os.Getenv(name); text {
	case "":
		return fallback
	case "random":
		return uint64(rand.Uint32())
	default:
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		return n
	}
}

type chaosRun struct {
	t       *testing.T
	host    *harness.Host
	clients []*chaosClient
	jobIDs  map[uint32]bool

	// The witness is a container that serves a page through the whole run.
	witness    *chaosModel
	witnessURL string
	// app is nil in the guest, where no command would finish between two kills.
	app *chaosApp
}

func newChaosRun(t *testing.T, seed uint64, h *harness.Host) *chaosRun {
	run := &chaosRun{t: t, host: h, jobIDs: map[uint32]bool{}}
	for i := range uint64(chaosClients) {
		run.clients = append(run.clients, newChaosClient(fmt.Sprint("client", i), rand.New(rand.NewPCG(seed, i+1))))
	}
	c := h.Create(&proto.CreateRequest{
		Handle: new(chaosWitness), Rootfs: new(harness.Busybox(t)), Groups: chaosGroups[:1],
		Mappings: []*proto.PortMapping{{ContainerPort: new(uint32(chaosWitnessPort))}},
	})
	port := c.Info().GetMappings()[0].GetHostPort()
	job := c.Spawn(fmt.Sprintf("printf alive >index.html; exec httpd -f -p %d", chaosWitnessPort))
	run.witnessURL = fmt.Sprintf("http://%s:%d", h.IP, port)
	run.witness = &chaosModel{handle: c.Handle, endless: []uint32{job}, worlds: []chaosFacts{{
		"state": "active", "address": chaosAnything, "path": chaosAnything, "group": chaosGroups[0],
		fmt.Sprint("map TCP ", chaosWitnessPort): fmt.Sprint(port),
	}}}
	harness.Eventually(t, func() error { _, err := h.Outside.Get(run.witnessURL); return err })
	if !harness.InGuest() {
		run.app = must(newChaosApp(t, h, rand.New(rand.NewPCG(seed, chaosClients+1))))(t)
		run.finishAppCommand()
	}
	return run
}

func (r *chaosRun) finishAppCommand() {
	if r.app != nil && r.app.command != nil {
		mustDo(r.t, r.app.try(r.t.Context(), r.t.Context()))
	}
}

// workUntilKilled lets the clients get so many replies, and work a little longer.
func (r *chaosRun) workUntilKilled(replies int, longer time.Duration) {
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*harness.Patience())
	defer cancel()
	replied, ended := make(chan struct{}, replies), make(chan struct{})
	end := sync.OnceFunc(func() { close(ended) })
	errs := make([]error, len(r.clients)+2)
	var wg sync.WaitGroup
	for i, c := range r.clients {
		c.ctx, c.client, c.replied, c.jobIDs = ctx, client.New(r.host.Socket), replied, nil
		wg.Go(func() {
			defer end()
			errs[i] = errors.Join(c.work(), c.client.Close())
		})
	}
	wg.Go(func() { errs[len(r.clients)] = r.onlook(ctx) })
	doomed, doom := context.WithCancel(r.t.Context())
	operating, killOperator := context.WithCancel(ctx)
	if r.app != nil {
		if r.app.command == nil {
			r.app.choose()
		}
		wg.Go(func() { errs[len(r.clients)+1] = r.app.try(operating, doomed) })
	}
	for range replies {
		select {
		case <-replied:
		case <-ended:
		}
	}
	time.Sleep(longer)
	cutOff := false
	select {
	case <-ended:
		cutOff = true
	default:
	}
	doom()
	r.host.Kill()
	killOperator()
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		r.t.Fatal(err)
	} else if cutOff {
		r.t.Fatal("a client lost the server before it was killed")
	}
	for _, c := range r.clients {
		for _, id := range c.jobIDs {
			if r.jobIDs[id] {
				r.t.Fatalf("job id %d was given out twice", id)
			}
			r.jobIDs[id] = true
		}
	}
}

// onlook asks about containers while their owners change and destroy them.
func (r *chaosRun) onlook(ctx context.Context) error {
	c := client.New(r.host.Socket)
	defer func() { _ = c.Close() }()
	for {
		handles, err := c.List(ctx)
		for i := 0; i < len(handles) && err == nil; i++ {
			if _, err = c.Info(ctx, handles[i]); errors.Is(err, client.ErrUnknownHandle) {
				err = nil
			}
			time.Sleep(5 * time.Millisecond) // leaves the CPU to the others
		}
		if chaosServerGone(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("looking on: %w", err)
		}
	}
}

func (r *chaosRun) checkWitness() {
	if page, err := r.host.Outside.Get(r.witnessURL); page != "alive" {
		r.t.Fatalf("with the server down, the mapped port gave %q, %v", page, err)
	}
	if r.app != nil {
		mustDo(r.t, r.app.checkServing())
	}
}

// settle waits for what the clients still expect to happen, and audits once more.
func (r *chaosRun) settle() {
	r.finishAppCommand()
	for _, c := range r.clients {
		c.ctx, c.client = r.t.Context(), r.host.Client()
		for _, m := range c.containers {
			for m.awaited != nil {
				if err := c.await(m); err != nil {
					r.t.Fatal(m.failure(err))
				}
			}
		}
	}
	if err := r.audit(); err != nil {
		r.t.Fatalf("at the end: %v", err)
	}
}
