//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestVolumeHasTheSameOwnersInEveryContainer(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	first, second := h.Create(mounting("first", "shared:/data")), h.Create(mounting("second", "shared:/mnt/other:ro"))
	rootfsExpect(t, first.Run(`umask 077; echo secret >/data/a`), "")
	rootfsExpect(t, first.RunAsRoot(`cd /data; touch b c; chown 999:65534 c`), "")
	const owners, want = `; stat -c '%u:%g' b c; stat -c '%U:%G' . a; cat a`, "0:0\n999:65534\nvcap:vcap\nvcap:vcap\nsecret"
	rootfsExpect(t, second.Run(`cd /mnt/other`+owners), want)
	isolationRefuses(t, second, `touch /mnt/other/new`)
	if first.Output("id -u") == second.Output("id -u") {
		t.Error("both containers have the same vcap, so this shows nothing")
	}
	wantVolumes(t, h, "shared=first,second")

	first.Destroy()
	stopNow(t, second)
	h.Restart()
	if err := h.Client().RemoveVolume(h.Context(), "shared"); !errors.Is(err, client.ErrWrongState) || !errors.Is(err, client.ErrAboutVolume) ||
		!strings.Contains(err.Error(), "second") {
		t.Errorf("removing the volume of a stopped container gave %v", err)
	}
	second.Destroy()
	later := h.Create(mounting("later", "shared:/data"))
	rootfsExpect(t, later.Run(`cd /data`+owners), want)
	later.Destroy()
	mustDo(t, h.Client().RemoveVolume(h.Context(), "shared"))
	if err := h.Client().RemoveVolume(h.Context(), "shared"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("a second removal gave %v", err)
	}
	rootfsExpect(t, h.Create(mounting("anew", "shared:/data")).Run(`ls -A /data`), "")
}

func TestVolumeKeepsAUserWhoseNumberIsInThePool(t *testing.T) {
	h, tree := harness.Start(t, noWarm(), harness.Set("user.pool_start_uid", 10000), harness.Set("user.pool_size", 3)), harness.NewBusybox(t)
	rootfsWrite(t, tree, "etc/passwd", "app:x:10000:10000::/:/bin/sh\n")
	for i, script := range []string{`touch /data/f; chown app /data/f`, `true`, `true`, `true`} {
		request := mounting(fmt.Sprint(i), "app:/data")
		request.Rootfs = &tree
		c := h.Create(request)
		rootfsExpect(t, c.RunAsRoot(script+`; stat -c %U /data/f`), "app")
		c.Destroy()
	}
}

func TestNewVolumeIsACopyOfTheImagesDirectory(t *testing.T) {
	h, tree := harness.Start(t), harness.NewBusybox(t)
	h.Sh(`cd "$1"; mkdir -p srv/data/sub var; ln -s /srv/data var/link; cd srv/data
		for i in $(seq 200); do echo $i >sub/$i; done
		echo x >file; ln file sub/hard; ln -s /etc/shadow soft; mkfifo fifo; truncate -s 1G sparse; echo end >>sparse
		chown -h 999:998 . file soft; chmod 4750 file; chmod 2750 .; touch -h -d 2001-02-03 file soft sub .`, tree)
	const describe = `cd /srv/data; stat -c '%n %F %u:%g %a %Y' . * sub/hard; stat -c %h file; readlink soft; cat sub/* | md5sum; tail -c 4 sparse`
	want := strings.TrimSpace(h.Create(&proto.CreateRequest{Rootfs: &tree}).RunAsRoot(describe).Stdout)

	must(h.Client().CreateVolume(h.Context(), &proto.CreateVolumeRequest{Name: new("made")}))(t)
	var racers sync.WaitGroup
	for i, mount := range []string{"raced:/srv/data", "raced:/srv/data", "raced:/var/link", "made:/srv/data:ro", ":/srv/data"} {
		racers.Go(func() {
			request := mounting(fmt.Sprint(i), mount)
			request.Rootfs = &tree
			c := h.Create(request)
			rootfsExpect(t, c.RunAsRoot(describe), want)
			rootfsExpect(t, c.RunAsRoot(`grep -c ' /srv/data ' /proc/mounts; test $(stat -c %b /srv/data/sparse) -lt 1000`), "1")
		})
	}
	racers.Wait()
	wantVolumes(t, h, "made=3", "raced=0,1,2")

	// A volume that has files is left alone.
	h.Sh(`touch "$1/srv/data/added"`, tree)
	request := mounting("late", "raced:/srv/data")
	request.Rootfs = &tree
	isolationRefuses(t, h.Create(request), `test -e /srv/data/added`)
}

func TestMountsNestInVolumes(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	request := mounting("nested", "inner:/data/a/b", "outer:/data", ":/data/scratch")
	request.BindMounts = append(request.BindMounts, rootfsBind(rootfsWrite(t, dir, "conf", "host"), "/data/etc/conf", proto.CreateRequest_BindMount_RO))
	c := h.Create(request)
	rootfsExpect(t, c.Run(`touch /data/a/b/in /data/scratch/gone /data/out; cat /data/etc/conf`), "host")
	c.Destroy()
	rootfsExpect(t, h.Create(mounting("apart", "inner:/inner", "outer:/outer")).Run(`find /inner /outer -type f | sort | xargs`),
		"/inner/in /outer/etc/conf /outer/out")
}

func TestVolumesAreMountedAgain(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	must(h.Client().CreateVolume(h.Context(), &proto.CreateVolumeRequest{Name: new("sized"), SizeBytes: new(uint64(4 << 20))}))(t)
	request := mounting("kept", "plain:/plain", "sized:/sized", ":/anonymous")
	request.Keep = new(true)
	kept, volatile := h.Create(request), h.Create(mounting("volatile", "plain:/plain", "orphan:/orphan"))
	kept.Output(`for dir in /plain /sized /anonymous; do echo $dir >$dir/file; done; sync`)
	const read, want = `cat /plain/file /sized/file /anonymous/file`, "/plain\n/sized\n/anonymous"
	if mounts := volatile.Output(`grep ' /plain ' /proc/mounts`) + kept.Output(`grep ' /sized ' /proc/mounts`); strings.Contains(mounts, "nobarrier") {
		t.Errorf("fsync does not reach the disk:\n%s", mounts)
	}

	killInit(t, h, volatile)
	harness.WaitFor(t, "init's death", func() bool { return volatile.Info().GetState() == "stopped" })
	startAgain(t, volatile)
	rootfsExpect(t, volatile.Run(`cat /plain/file; echo mine >/orphan/file`), "/plain")

	h.Reboot()
	h.Start()
	rootfsExpect(t, kept.Run(read), want)
	isolationRefuses(t, kept, `head -c 5242880 /dev/zero >/sized/big`)
	wantVolumes(t, h, "orphan", "plain=kept", "sized=kept")
	rootfsExpect(t, h.Create(mounting("heir", "orphan:/orphan")).Run(`cat /orphan/file`), "mine")
	if got := kept.Info().GetVolumes(); len(got) != 3 || got[1].GetName() != "sized" || got[2].GetPath() != "/anonymous" {
		t.Errorf("Info shows the volumes %v", got)
	}
}

func TestBadVolumesLeaveNothing(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	for mount, cause := range map[string]string{
		"../escape:/data": "../escape", ".hidden:/data": ".hidden", "a b:/data": "a b", strings.Repeat("x", 129) + ":/data": "xxx",
		"v:relative": "relative", "v:/": `"/"`, "v:/data/../..": `"/"`, "v:/proc/sys": "/proc/sys", "v:/good/": "/good", "v:/nul\x00": "/nul",
		"v:/bin/sh": "volume v on /bin/sh", "v:/bin/sh/below": "/bin/sh", "v:/sys/new": "/sys/new",
	} {
		if _, err := h.Client().Create(h.Context(), mounting("bad", "good:/good", mount)); !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v", mount, err)
		}
	}
	if _, err := h.Client().CreateVolume(h.Context(), &proto.CreateVolumeRequest{Name: new("huge"), SizeBytes: new(uint64(1 << 60))}); err == nil {
		mustDo(t, h.Client().RemoveVolume(h.Context(), "huge")) // A depot with project quotas has no such bound.
	} else if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), "huge") {
		t.Errorf("a huge size gave %v", err)
	}
	if err := h.Client().RemoveVolume(h.Context(), ".."); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("removing .. gave %v", err)
	}
	mustList(t, h)
	wantVolumes(t, h)
	if left, _ := os.ReadDir(filepath.Join(h.Depot, ".warden/volumes")); len(left) > 0 {
		t.Errorf("the store holds %v", left)
	}

	// A volume that was there before stays.
	h.Create(mounting("maker", "good:/good")).Destroy()
	if _, err := h.Client().Create(h.Context(), mounting("bad", "good:/good", "v:/bin/sh")); err == nil {
		t.Error("a volume was mounted on a file")
	}
	wantVolumes(t, h, "good")
}

func TestVolumesAfterACrash(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	c := h.Create(mounting("maker", "damaged:/damaged", "removed:/removed"))
	c.Output(`touch /damaged/file /removed/file`)
	c.Destroy()
	h.Kill()
	store := filepath.Join(h.Depot, ".warden/volumes")
	rootfsWrite(t, store, "damaged/volume.json", "{")
	mustDo(t, os.Remove(filepath.Join(store, "removed/volume.json"))) // as a removal begins
	h.Start()
	wantVolumes(t, h, "damaged")
	if _, err := h.Client().Create(h.Context(), mounting("user", "damaged:/data")); err == nil || !strings.Contains(err.Error(), "damaged/volume.json") {
		t.Errorf("mounting a volume with a damaged record gave %v", err)
	}
	if files := h.Sh(`cd "$1"; stat -c %a .; find . -name file`, store); files != "700\n./damaged/tmp/data/file\n" {
		t.Errorf("the store has the mode and files\n%s", files)
	}
}

func TestTheVolumesOfACreateThatACrashCutShortShareItsFate(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t), noWarm())
	h.Create(mounting("earlier", "old:/old")).Destroy()
	undone := h.Create(mounting("undone", "old:/old", "orphan:/orphan")).Info().GetContainerPath()
	h.Create(mounting("done", "adopted:/adopted"))
	h.Kill()
	// One Create has not written its snapshot, and the other has done nothing since.
	mustDo(t, os.Remove(undone+"/snapshot.json"))
	for _, name := range []string{"orphan", "adopted"} {
		rootfsWrite(t, h.Depot, ".warden/volumes/"+name+"/provisional", "")
	}
	h.Start()
	wantVolumes(t, h, "adopted=done", "old")
	h.Container("done").Destroy()
	h.Restart()
	wantVolumes(t, h, "adopted", "old")
}

func TestRollbackLeavesVolumesAlone(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm(), without("volumes"))
	_, createErr := h.Client().Create(h.Context(), mounting("refused", "v:/data"))
	_, volumeErr := h.Client().CreateVolume(h.Context(), &proto.CreateVolumeRequest{Name: new("v")})
	if !errors.Is(createErr, client.ErrUnsupported) || !errors.Is(volumeErr, client.ErrUnsupported) {
		t.Errorf("Create gave %v, and CreateVolume %v", createErr, volumeErr)
	}
	h.Restart(without())
	c := h.Create(mounting("user", "v:/data"))
	c.Output(`echo precious >/data/file`)
	h.Restart(without("volumes"))
	wantState(t, c, "active")
	if err := c.Client.Destroy(h.Context(), c.Handle); !errors.Is(err, client.ErrDenied) {
		t.Errorf("Destroy gave %v", err)
	}
	h.Restart(without())
	rootfsExpect(t, c.Run(`cat /data/file`), "precious")
	wantVolumes(t, h, "v=user")
}
