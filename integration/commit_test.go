//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestCommitOnTheBuiltInRootfs(t *testing.T) {
	t.Parallel()
	h := harness.Start(t)
	ctlOK(t, h, "create", "box", "-l", "of=box")
	ctlOK(t, h, "run", "box", "echo mine >note")
	ctlOK(t, h, "exec", "-u", "root", "box", "--", "sh", "-ec",
		"printf '#!/bin/sh\necho tool' >/usr/bin/tool; chmod 755 /usr/bin/tool; rm /usr/bin/tac; mv /usr/share /usr/shared; echo 192.0.2.9 edited >>/etc/hosts")
	copyExpect(t, ctlOK(t, h, "commit", "box", "team/box:latest", "-l", "stage=1"), "local:team/box\n")
	ctlOK(t, h, "destroy", "box")
	h.Restart()

	images := must(h.Client().ListImages(h.Context()))(t)
	if len(images) != 1 || fmt.Sprint(len(images[0].GetLabels()), images[0].GetLabels()[0].GetKey()) != "1stage" ||
		images[0].GetOwnSizeBytes() == 0 || images[0].GetOwnSizeBytes() > 10_000 {
		t.Fatalf("want one image with its label, whose size is that of the changes alone, got %v", images)
	}
	c := h.Create(&proto.CreateRequest{Rootfs: new("local:team/box:latest")})
	const probe = `tool; cat note; stat -c %U note; test -d /usr/shared/doc; ls -d /usr/bin/tac /usr/share 2>/dev/null; grep -c edited /etc/hosts; grep -c $(hostname) /etc/hosts`
	copyExpect(t, c.Output(probe), "tool\nmine\nvcap\n0\n1\n")
	ctlOK(t, h, "clone", c.Handle, "twin")
	copyExpect(t, ctlOK(t, h, "run", "twin", probe), "tool\nmine\nvcap\n0\n1\n")

	file := harness.TempDir(t) + "/box.tar"
	fleetRefuses(t, h.Ctl("image", "save", "local:team/box", file), "built-in rootfs")
	fleetRefuses(t, h.Ctl("image", "push", "local:team/box", "127.0.0.1:1/box"), "built-in rootfs")
	copyExpect(t, h.Sh(`ls -A "$1"`, filepath.Dir(file)), "")
	fleetRefuses(t, h.Ctl("image", "remove", "local:team/box"), "in use")

	h.Restart(fleettest.Without("commits"))
	fleetRefuses(t, h.Ctl("create"), "read-only", "commits")
	h.Restart(fleettest.Without())
}

func TestCommitInEveryState(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	// At any one moment, a is as long as z or one line ahead.
	c.Spawn("i=0; while :; do i=$((i+1)); echo $i >>a; echo $i >>z; done")
	c.Output("mkdir m; for i in $(seq 300); do echo >m/$i; done")
	for _, state := range []string{"active", "paused", "stopped"} {
		if command := map[string]string{"paused": "pause", "stopped": "stop"}[state]; command != "" {
			ctlOK(t, h, command, c.Handle)
		}
		ctlOK(t, h, "clone", c.Handle, "clone")
		ctlOK(t, h, "commit", c.Handle, "snap")
		ctlOK(t, h, "create", "child", "--image", "local:snap")
		for _, handle := range []string{"clone", "child"} {
			ctlOK(t, h, "run", handle, "ahead=$(($(wc -l <a) - $(wc -l <z))); test -s z -a $ahead -ge 0 -a $ahead -le 1 && rm a z")
			ctlOK(t, h, "destroy", handle)
		}
		copyExpect(t, c.Info().GetState(), state)
		if got := frozenGroups(h) > 0; got != (state == "paused") {
			t.Fatalf("a container that is %s was left frozen: %v", state, got)
		}
	}
	// Each commit replaced the last.
	harness.WaitFor(t, "one image", func() bool { return len(must(c.Client.ListImages(h.Context()))(t)) == 1 })
}

func frozenGroups(h *harness.Host) (n int) {
	for _, top := range h.Cgroups() {
		_ = filepath.WalkDir(top, func(path string, entry os.DirEntry, err error) error {
			if err == nil && (entry.Name() == "freezer.state" || entry.Name() == "cgroup.freeze") {
				if state, _ := os.ReadFile(path); string(state) == "FROZEN\n" || string(state) == "1\n" {
					n++
				}
			}
			return nil
		})
	}
	return n
}

func TestAKillDuringACopyThawsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	c.Output("mkdir m; cd m; seq 8000 | xargs touch")
	for _, request := range []proto.Payload{&proto.CommitRequest{Handle: &c.Handle, Name: new("cut")}, &proto.CloneRequest{Handle: &c.Handle}} {
		h.Connect().Send(request)
		// The server is held still for each look, so that it dies in what was seen.
		harness.WaitFor(t, "the freeze", func() bool {
			h.Signal(syscall.SIGSTOP)
			caught := frozenGroups(h) > 0
			if !caught {
				h.Signal(syscall.SIGCONT)
			}
			return caught
		})
		h.Kill()
		harness.WaitFor(t, "the thaw, with no server", func() bool { return frozenGroups(h) == 0 })
		h.Start()
		mustList(t, h, c.Handle)
		copyExpect(t, c.Info().GetState(), "active")
		copyExpect(t, imageFiles(h), "")
	}
	ctlOK(t, h, "commit", c.Handle, "whole")
	copyExpect(t, h.Create(&proto.CreateRequest{Rootfs: new("local:whole")}).Output("ls m | wc -l"), "8000\n")
}

func TestCloneTakesSettingsAndIsIndependent(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	shared, written := harness.TempDir(t), harness.TempDir(t)
	h.Sh(`echo shared >"$1/file"; echo written >"$2/file"`, shared, written)
	ctlOK(t, h, "create", "a", "-m", "64M", "--disk", "50M", "--pids", "99", "-p", "8080", "-l", "team=blue", "-l", "tier=1",
		"--grace_time", "777", "-v", shared+":/ro", "-v", written+":/rw:rw")
	ctlOK(t, h, "net_out", "a", "--network", "192.0.2.0/24")
	ctlOK(t, h, "run", "a", "echo first >file")

	cloned := h.Ctl("clone", "a", "b", "-l", "tier=2")
	if cloned.Status != 0 || !strings.Contains(cloned.Stderr, "/rw") || strings.Contains(cloned.Stderr, "/ro") {
		t.Fatalf("want a warning of the writable mount alone, got %v", cloned)
	}
	ctlOK(t, h, "run", "a", "echo second >file")
	ctlOK(t, h, "clone", "a", "c", "--clear_labels", "--clear_net_out", "--grace_time", "never", "-m", "32M", "-p", "80")
	ctlOK(t, h, "destroy", "a")
	h.Kill()
	h.Start()
	copyExpect(t, ctlOK(t, h, "run", "b", "cat file /ro/file; ls /rw; id -un"), "first\nshared\nvcap\n")
	for handle, want := range map[string]string{
		"b": "memory 64, disk 50, pids 99, grace 777, 1 rules, 0 ports, team=blue tier=2",
		"c": "memory 32, disk 50, pids 99, grace 0, 0 rules, 1 ports,",
	} {
		info := must(h.Client().BulkInfo(h.Context(), &proto.BulkInfoRequest{Handles: []string{handle}}))(t)[0].GetInfo()
		d := info.GetDetails()
		got := fmt.Sprintf("memory %d, disk %d, pids %d, grace %d, %d rules, %d ports,", d.GetLimits().GetMemoryBytes()>>20,
			d.GetLimits().GetDiskBytes()>>20, d.GetLimits().GetPids(), d.GetGraceTime(), len(info.GetNetOut()), len(info.GetMappings()))
		for _, label := range info.GetLabels() {
			got += " " + label.GetKey() + "=" + label.GetValue()
		}
		copyExpect(t, got, want)
	}
}

func TestCommitAndCloneRefusals(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	c := h.Create(&proto.CreateRequest{Handle: new("box")})
	for _, name := range []string{"", "Upper", "../up", "a b", "a//b", "a:", "docker://x", strings.Repeat("a", 256)} {
		if _, err := c.Client.Commit(h.Context(), &proto.CommitRequest{Handle: &c.Handle, Name: &name}); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("name %q: got %v, want it refused as invalid", name, err)
		}
	}
	fleetRefuses(t, h.Ctl("commit", "nothing", "x"), "unknown handle")
	fleetRefuses(t, h.Ctl("clone", "nothing", "x"), "unknown handle")
	fleetRefuses(t, h.Ctl("clone", "box", "box"), "already exists")
	fleetRefuses(t, h.Ctl("create", "--image", "local:none"), `image "local:none" not found`)
	fleetRefuses(t, h.Ctl("image", "pull", "local:none"), "no source")
	fleetRefuses(t, h.Ctl("image", "save", "local:none", "/tmp/none.tar"), "not found")

	c.Output("touch .wh.file; mkdir 'not UTF-8 \xff'")
	ctlOK(t, h, "commit", "box", "odd")
	fleetRefuses(t, h.Ctl("image", "save", "local:odd", "/tmp/odd.tar"), "/home/vcap/.wh.file")
	fleetRefuses(t, h.Ctl("image", "push", "local:odd", "not a place"), "not a place to push to")
	ctlOK(t, h, "image", "remove", "local:odd")

	c.Output("mkdir -p " + strings.Repeat("d/", 600))
	if _, err := c.Client.Commit(h.Context(), &proto.CommitRequest{Handle: &c.Handle, Name: new("deep")}); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("got %v, want a deep tree refused as invalid", err)
	}
	fleetRefuses(t, h.Ctl("clone", "box", "deep"), "nested more than 512 deep")
	c.Output("rm -r d")

	// The server completes these files as the host's root, so a link must lead nowhere else.
	rootfsExpect(t, c.RunAsRoot("ln -sf /proc/version /etc/group"), "")
	fleetRefuses(t, h.Ctl("clone", "box", "linked"), "/etc/group")
	mustList(t, h, "box")
	copyExpect(t, imageFiles(h), "")
}

func TestCommitsAndClonesInAFleet(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 2})
	f.Ctl("create", "first", "--memory", "1G")
	f.Ctl("run", "first", "echo made on a >file")
	f.Ctl("clone", "first", "second")
	f.Ctl("commit", "second", "snap")
	f.Ctl("create", "third", "--image", "local:snap")
	fleetAwaitLoad(t, f, "a:3 b:0")
	copyExpect(t, f.Ctl("run", "third", "cat file"), "made on a\n")

	f.Ctl("create", "other")
	fleetRefuses(t, f.Try("clone", "first", "other"), "already exists", `host "b"`)
	fleetRefuses(t, f.Try("create", "--image", "local:none"), "not found on any host")
	f.Ctl("fleet", "cordon", "a")
	fleetRefuses(t, f.Try("clone", "first"), `container "first" is on host "a", which is cordoned`)
	fleetRefuses(t, f.Try("create", "--image", "local:snap"), `image "local:snap" is on host "a", which is cordoned`)
	fleetAwaitLoad(t, f, "a:3 b:1")
}
