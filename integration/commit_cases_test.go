//go:build !guest

package integration_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestCopiesOfALaunchedContainer(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	image := r.push("service", must(mutate.Config(imageOn(t, h, nil, "mkdir -p var/state; echo seed >var/state/file"), v1.Config{
		Env: []string{"PATH=/bin", "A=image", "B=image"}, Entrypoint: []string{"sh", "-c"}, Cmd: []string{"exit 1"},
		Volumes: map[string]struct{}{"/var/state": {}}, ExposedPorts: map[string]struct{}{"80/tcp": {}},
	}))(t))
	const script = `trap exit USR1; echo $A $B $(id -u) $PWD $(cat /var/state/file /mark /ro/file); while :; do sleep 0.1; done`
	ctlOK(t, h, "create", "filler", "--mount", "shared:/v")
	ctlOK(t, h, "run", "filler", "echo shared >/v/file")
	ctlOK(t, h, "launch", "web", "--image", image, "-e", "B=mine", "-u", "33", "-w", "/work", "--stop_signal", "USR1",
		"--mount", "shared:/ro:ro", "--", script+" 2>/dev/null")
	ctlOK(t, h, "exec", "-u", "root", "web", "--", "sh", "-c", "echo changed >/var/state/file; echo mark >/mark")

	cloned := h.Ctl("clone", "web", "twin")
	if cloned.Status != 0 || !strings.Contains(cloned.Stderr, "/var/state") {
		t.Fatalf("want a warning of the volume that is not copied, got %v", cloned)
	}
	awaitMainLog(t, h, "twin", "image mine 33 /work seed mark shared\n")

	ctlOK(t, h, "commit", "web", "web")
	ctlOK(t, h, "launch", "again", "--image", "local:web", "--mount", "shared:/ro:ro")
	awaitMainLog(t, h, "again", "image mine 33 /work seed mark shared\n")

	file := harness.TempDir(t) + "/web.tar"
	ctlOK(t, h, "image", "save", "local:web", "-o", file)
	config := must(must(tarball.ImageFromPath(file, nil))(t).ConfigFile())(t).Config
	got, want := must(json.Marshal(config))(t), must(json.Marshal(v1.Config{
		Entrypoint: []string{"sh", "-c"}, Cmd: []string{script + " 2>/dev/null"}, Env: []string{"PATH=/bin", "A=image", "B=mine"},
		User: "33", WorkingDir: "/work", StopSignal: "SIGUSR1",
		Volumes: map[string]struct{}{"/var/state": {}}, ExposedPorts: map[string]struct{}{"80/tcp": {}},
	}))(t)
	copyExpect(t, string(got), string(want))
}

func TestOwnersCommitAndCloneTheirOwn(t *testing.T) {
	t.Parallel()
	h := startWithOwners(t)
	shAs(t, h, alice, `w create box; w run box 'echo hers >file'; w commit box snap; w clone box twin; w run twin 'cat file'`, "local:snap\nhandle : twin\nhers")
	shAs(t, h, alice, `w destroy twin; w create child --image local:snap; w run child 'cat file'`, "hers")
	shAs(t, h, bob, `w clone box twin`, "unknown handle")
	shAs(t, h, bob, `w commit box snap`, "unknown handle")
	shAs(t, h, bob, `w create --image local:snap`, "not found")
	shAs(t, h, bob, `w create box; w commit box snap@uid1`, "not a name for a commit")
}

func TestCloneKeepsAnImageWhoseNameMovedOn(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	base := h.Create(nil)
	base.Output("echo 1 >version")
	ctlOK(t, h, "commit", base.Handle, "app")
	old := h.Create(&proto.CreateRequest{Rootfs: new("local:app")})
	base.Output("echo 2 >version")
	ctlOK(t, h, "commit", base.Handle, "app")

	ctlOK(t, h, "clone", old.Handle, "twin")
	old.Destroy()
	h.Restart()
	copyExpect(t, ctlOK(t, h, "run", "twin", "cat version"), "1\n")
	ctlOK(t, h, "destroy", "twin")
	harness.WaitFor(t, "the old image to go", func() bool { return strings.Count(imageFiles(h), "/layers/") == 1 })
}

func TestAnImageWithoutANameGoesWithAContainerThatACrashTook(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, noWarm())
	ctlOK(t, h, "create", "box")
	ctlOK(t, h, "commit", "box", "box")
	last := h.Create(&proto.CreateRequest{Rootfs: new("local:box")}).Info().GetContainerPath()
	ctlOK(t, h, "commit", "box", "box")
	count := func() int { return len(must(h.Client().ListImages(h.Context()))(t)) }
	if n := count(); n != 2 {
		t.Fatalf("there are %d images, want the old and the new", n)
	}
	h.Kill()
	mustDo(t, os.Remove(last+"/snapshot.json")) // as a Destroy begins
	h.Start()
	harness.WaitFor(t, "the old image to go", func() bool { return count() == 1 })
}

func TestCopiesInAFullDepotLeaveNothing(t *testing.T) {
	t.Parallel()
	h := startSmallDepot(t)
	c := h.create(60)
	c.Output("head -c 45000000 /dev/urandom >big; sync")
	_, err := c.Client.Commit(h.Context(), &proto.CommitRequest{Handle: &c.Handle, Name: new("big")})
	if !errors.Is(err, client.ErrExhausted) {
		t.Errorf("Commit gave %v, want a lack of space", err)
	}
	if _, err = c.Client.Clone(h.Context(), &proto.CloneRequest{Handle: &c.Handle}); !errors.Is(err, client.ErrExhausted) {
		t.Errorf("Clone gave %v, want a lack of space", err)
	}
	mustList(t, h.Host, c.Handle)
	copyExpect(t, imageFiles(h.Host), "")
	wantState(t, c, "active")
	c.Output("rm big")
}

// Whatever overtakes a copy, that succeeds or finds its container gone, and freezes nothing for good.
func TestCopiesRaceWithOtherRequests(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	for round := range 3 {
		c := h.Create(nil)
		c.Output("seq 300 | xargs touch")
		handle := &c.Handle
		requests := []proto.Payload{
			&proto.CloneRequest{Handle: handle}, &proto.CloneRequest{Handle: handle},
			&proto.CommitRequest{Handle: handle, Name: new("same")}, &proto.CommitRequest{Handle: handle, Name: new("same")},
			[]proto.Payload{&proto.PauseRequest{Handle: handle}, &proto.StopRequest{Handle: handle}, &proto.DestroyRequest{Handle: handle}}[round],
		}
		var racing sync.WaitGroup
		for _, request := range requests {
			racing.Go(func() {
				response, err := c.Client.Do(h.Context(), request)
				if err != nil && (round != 2 || !errors.Is(err, client.ErrUnknownHandle)) {
					t.Errorf("round %d: %T: %v", round, request, err)
				} else if clone, ok := response.(*proto.CloneResponse); ok {
					copyExpect(t, h.Ctl("run", clone.GetHandle(), "ls | wc -l").Stdout, "300\n")
				}
			})
		}
		racing.Wait()
		copyExpect(t, fmt.Sprint(frozenGroups(h) > 0), fmt.Sprint(round == 0))
		if round < 2 {
			c.Destroy()
		}
	}
}
