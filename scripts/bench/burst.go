package main

import (
	"fmt"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// burst times many Creates at once on a new server, and again once its pool has followed.
func (r *run) burst(t harness.TB) {
	others := newPeers(t)
	var first, second, crun series
	atOnce := func(into *series, one func(i int) error) {
		into.time(t, func() error {
			var group errgroup.Group
			for i := range r.burstSize {
				group.Go(func() error { return one(i) })
			}
			return group.Wait()
		})
	}
	for range r.rounds {
		w := startWarden(t, true, harness.Unset(extraWarmKey))
		for round, into := range []*series{&first, &second} {
			atOnce(into, func(i int) error {
				created, err := w.client.Create(w.Context(), &proto.CreateRequest{Handle: new(strconv.Itoa(i))})
				if err != nil {
					return err
				}
				return w.runTrue(created.GetHandle())
			})
			for i := range r.burstSize {
				check(t, w.client.Destroy(w.Context(), strconv.Itoa(i)))
			}
			w.settleWithin(0, r.burstSize)
			atOnce(&crun, func(i int) error { _, err := others.run("crun", "run", fmt.Sprint("burst", round, "-", i)); return err })
		}
		w.Drain()
	}
	name, against := fmt.Sprintf("%d Creates at once", r.burstSize), fmt.Sprintf("%d `crun run`", r.burstSize)
	r.report.compare(name+", the first time", first, against, crun, 2)
	r.report.compare(name+", the next time", second, against, crun, 2)
}
