package main

import (
	"fmt"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// launch times both command lines from their start to their exit, on one image.
func (r *run) launch(t harness.TB) {
	w, others := startWarden(t, true), newPeers(t)
	image := "docker-archive:" + others.saveImage()
	var ours, podman series
	for range 1 + r.samples/4 {
		ours = append(ours, w.ctl("launch", "once", "--rootfs", image, "--attach", "--rm", "--", "true"))
		w.settleWithin(w.warm, 0) // The image has a stock of its own.
		podman.time(t, func() error {
			return others.podman("run", "--rm", "--pull=never", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024", podmanImage, "true")
		})
	}
	// The first pulls the image.
	r.report.compare("`launch --attach --rm` of `true`", ours[1:], "`podman run --rm`", podman[1:], 0.1)
}

func (r *run) clone(t harness.TB) {
	w, others := startWarden(t, true), newPeers(t)
	original := w.Create(nil)
	if result := original.Run(`mkdir changed && head -c 10240000 /dev/urandom | split -b 10240 -a 3 - changed/`); result.Status != 0 {
		t.Fatalf("%v", result)
	}
	var ours, crun series
	for i := range 1 + r.samples/4 {
		w.settle(1)
		ours.time(t, func() error {
			if _, err := w.client.Clone(w.Context(), &proto.CloneRequest{Handle: &original.Handle, NewHandle: new("clone")}); err != nil {
				return err
			}
			return w.runTrue("clone")
		})
		check(t, w.client.Destroy(w.Context(), "clone"))
		w.settle(1)
		others.sample(&crun, "crun", "run", fmt.Sprint("crun", i))
	}
	r.report.compare("Clone with 10 MiB in 1,000 files, to its first command", ours, "`crun run`", crun, 3)
}
