//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// Debian has users with both of these uids.
const alice, bob = 1, 65534

func startWithOwners(t *testing.T, options ...harness.Option) *harness.Host {
	return harness.Start(t, append([]harness.Option{onBusybox(t), harness.Restricted()}, options...)...)
}

// shAs runs a script as a user, with w for wardenctl, and checks its output.
func shAs(t *testing.T, h *harness.Host, uid uint32, script, want string) {
	t.Helper()
	result := h.ExecAs(uid, "sh", "-ec", `exec 2>&1; w() { wardenctl "$@"; }; `+script)
	if !strings.Contains(result.Stdout, want) || strings.Contains(result.Stdout, "@uid") != strings.Contains(script, "@uid") {
		t.Errorf("uid %d: %s\ngave %v\nwant %q", uid, script, result, want)
	}
}

func TestOwnersSeeOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	h, ctx := startWithOwners(t), t.Context()
	a, b := h.ClientAs(alice), h.ClientAs(bob)
	events, err := b.Events(ctx, &proto.EventsRequest{})
	if err != nil {
		t.Fatal(err)
	}
	h.Create(&proto.CreateRequest{Handle: new("web")}).Run("echo root >mine")
	shAs(t, h, alice, `w create web; w create db; w exec web -- sh -c 'echo alice >mine'; w exec web -- cat mine`, "alice")
	shAs(t, h, bob, `w create web; w exec web -- cat mine`, "No such file")
	if event, err := events.Next(); err != nil || event.GetHandle() != "web" || event.GetType() != "create" {
		t.Errorf("bob's first event is %v, %v", event, err)
	} else if info, _ := b.Info(ctx, "web"); info.GetContainerId() != event.GetContainerId() || info.ContainerPath != nil {
		t.Errorf("bob got the event %v and the info %v", event, info)
	}
	unnamed, err := b.Create(ctx, &proto.CreateRequest{})
	if err != nil {
		t.Fatal(err)
	}

	h.Restart()
	for c, want := range map[*client.Client][]string{
		a: {"web", "db"}, b: {"web", unnamed.GetContainerId()},
		h.Client(): {"web", "web@uid1", "db@uid1", "web@uid65534", unnamed.GetHandle() + "@uid65534"},
	} {
		handles, err := c.List(ctx)
		entries, _ := c.BulkInfo(ctx, &proto.BulkInfoRequest{})
		if err != nil || !slices.Equal(handles, want) || len(entries) != len(want) || entries[1].GetHandle() != want[1] {
			t.Errorf("got %q, %v and %d entries, want %q", handles, err, len(entries), want)
		}
	}
	for _, handle := range []string{"db", "db@uid1", "web@uid1", ""} {
		entries, _ := b.BulkInfo(ctx, &proto.BulkInfoRequest{Handles: []string{handle}})
		if err := b.Destroy(ctx, handle); !errors.Is(err, client.ErrUnknownHandle) || entries[0].Info != nil {
			t.Errorf("bob reaches %q: %v, %v", handle, err, entries)
		}
	}
	shAs(t, h, alice, `w create web`, "handle: web already exists")
	shAs(t, h, alice, `cd $(mktemp -d); w cp web:mine .; w cp mine db:copy; w exec db -- cat copy; w ps`, "alice")
	if _, err := h.Client().Create(ctx, &proto.CreateRequest{Handle: new("gift@uid1")}); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("root made a container for alice: %v", err)
	}
}

func TestOwnersNameNothingOfTheHost(t *testing.T) {
	t.Parallel()
	offered := harness.NewBusybox(t)
	h := startWithOwners(t, harness.Set("owners.images", []string{offered}))
	shAs(t, h, alice, `w create web --rootfs `+offered+` -p 80 --internet; w net_in web; w net_out web --network 192.0.2.0/24; echo done`, "done")
	for script, want := range map[string]string{
		`w create x -v /etc:/mnt`:                         "bind_mounts in CreateRequest is not allowed",
		`w create x --rootfs /`:                           "owners.images",
		`w create x --image registry.invalid/a`:           "owners.images",
		`w image pull oci:/srv/a`:                         "owners.images",
		`w create x -p 22:80`:                             "host_port in PortMapping is not allowed",
		`w net_in web --host_port 8080`:                   "host_port in NetInRequest is not allowed",
		`w net_out web --network 0.0.0.0/0`:               "leaves closed",
		`w net_out web --network 198.51.100.1`:            "leaves closed",
		`w net_out web --port 80`:                         "without a destination",
		`w copy_in web --src_path /etc --dst_path /tmp`:   "CopyIn is not allowed",
		`w copy_out web --src_path /etc --dst_path /tmp/`: "CopyOut is not allowed",
		`WARDEN_SOCKET=` + h.Socket + ` wardenctl ping`:   "server.restricted_socket",
	} {
		shAs(t, h, alice, script, want)
	}
	shAs(t, h, alice, `echo "<$(w list)>"`, "web>")
	shAs(t, h, 54321, `w ping`, "uid 54321 is not a user of this host")
}

func TestOwnersStayWithinTheirQuota(t *testing.T) {
	t.Parallel()
	h, ctx := startWithOwners(t,
		harness.Set("owners.limits.memory", "64M"), harness.Set("owners.limits.disk", "32M"),
		harness.Set("owners.quota", map[string]string{"containers": "3", "memory": "256M", "disk": "128M", "ports": "2", "pids": "4000"}),
		harness.Set("owners.users", map[string]map[string]int{"nobody": {"containers": 1}, "54321": {"connections": 1}})), t.Context()

	var made atomic.Int32
	var creates sync.WaitGroup
	a := h.ClientAs(alice)
	for range 8 {
		creates.Go(func() {
			if _, err := a.Create(ctx, &proto.CreateRequest{}); err == nil {
				made.Add(1)
			} else if !errors.Is(err, client.ErrExhausted) {
				t.Error(err)
			}
		})
	}
	if creates.Wait(); made.Load() != 3 {
		t.Fatalf("%d containers were made under a quota of 3", made.Load())
	}

	h.Restart()
	for _, step := range [][2]string{
		{`w create web`, "over your quota of containers: it is 3, with 3 in use"},
		{`w destroy $1; w create web -m 129M`, "quota of memory: it is 256MiB, with 128MiB in use, and this asks for 129MiB"},
		{`w create web -p 1 -p 2 -p 3`, "quota of ports"},
		{`w create web -m 128M -p 1 -p 2; w exec web -- head -1 /proc/meminfo`, "131072 kB"},
		{`w net_in $1`, "quota of ports"},
		{`w limit_memory $1 --limit_in_bytes 65M`, "quota of memory"},
		{`w limit_memory web --limit_in_bytes 64M; w limit_memory $1 --limit_in_bytes 128M; echo done`, "done"},
		{`w limit_disk web --byte_limit 0`, "this asks for no limit"},
		{`w limit_pids web --max 2000`, "quota of pids"},
		{`w exec web -- dd if=/dev/zero of=big bs=1M count=40 || echo full`, "full"},
		{`w limit_disk web --byte_limit 1M`, "delete files first"},
	} {
		shAs(t, h, alice, `set -- $(w --json list | grep -o '"[0-9a-z]\{11\}"' | tr -d '"'); `+step[0], step[1])
	}
	capacity, err := a.Capacity(ctx)
	if got := fmt.Sprint(capacity.GetMemoryBytes()>>20, capacity.GetMemoryReservedBytes()>>20, capacity.GetMaxContainers(), capacity.GetPortsFree()); got != "256 256 3 0" {
		t.Errorf("alice's capacity is %v, %v", capacity, err)
	}
	shAs(t, h, bob, `w create a; w create b`, "quota of containers: it is 1")

	b := h.ClientAs(bob)
	var jobs []uint32
	for range 129 {
		job, err := b.Exec(ctx, &proto.ExecRequest{Handle: new("a"), Argv: []string{"true"}})
		if err != nil {
			t.Fatal(err)
		}
		jobs = append(jobs, job)
	}
	if _, err := b.Link(ctx, "a", jobs[0]); !errors.Is(err, client.ErrNoSuchJob) {
		t.Errorf("the oldest of 129 unclaimed jobs: %v", err)
	}

	listed := h.ClientAs(54321)
	if err := listed.Ping(ctx); err != nil {
		t.Fatal(err)
	}
	shAs(t, h, 54321, `w ping`, "quota of connections")
}

func TestAnOwnersConnectionHoldsOnlyItsOwnContainers(t *testing.T) {
	t.Parallel()
	h, ctx := startWithOwners(t), t.Context()
	a, root := h.ClientAs(alice), h.Client()
	for _, c := range []*client.Client{root, a} {
		if _, err := c.Create(ctx, &proto.CreateRequest{Handle: new("brief"), GraceTime: new(uint32(0))}); err != nil {
			t.Fatal(err)
		}
	}
	events, err := h.Client().Events(ctx, &proto.EventsRequest{})
	if err = errors.Join(err, h.ClientAs(bob).Ping(ctx)); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		leaving *client.Client
		reaped  string
	}{{root, "brief"}, {a, "brief@uid1"}} {
		_ = step.leaving.Close()
		if event, err := events.Next(); err != nil || event.GetType() != "destroy" || event.GetHandle() != step.reaped {
			t.Fatalf("got %v, %v, want the end of %s", event, err, step.reaped)
		}
	}
}

func TestWardenctlFindsTheRestrictedSocket(t *testing.T) {
	t.Parallel()
	h := startWithOwners(t)
	h.Sh(`unshare --mount sh -ec 'mount -t tmpfs none /run; ln -s "$0" /run/warden-restricted.sock
		env -u WARDEN_SOCKET setpriv --reuid 1 --regid 1 --clear-groups wardenctl create found' "$1"`, h.RestrictedSocket())
	if _, err := h.Client().Info(t.Context(), "found@uid1"); err != nil {
		t.Error(err)
	}
}

func TestOwnersHaveVolumesOfTheirOwn(t *testing.T) {
	t.Parallel()
	h := startWithOwners(t, harness.Set("owners.limits.disk", "16M"), harness.Set("owners.quota", map[string]string{"disk": "64M", "volumes": "2"}))
	shAs(t, h, alice, `w create a --mount data:/data; w exec a -- sh -c 'echo alice >/data/mine'; w info a; w volume list`, "data")
	shAs(t, h, bob, `echo "<$(w --json volume list | grep -c data)>"`, "<0>")
	shAs(t, h, bob, `w volume remove data`, "no such volume: data")
	shAs(t, h, bob, `w create b --mount data@uid1:/data`, "is not a volume's name")
	shAs(t, h, bob, `w create b --mount data:/data; w exec b -- cat /data/mine`, "No such file")
	shAs(t, h, bob, `w exec b -- dd if=/dev/zero of=/data/big bs=1M count=20 || echo full`, "full")

	h.Restart()
	shAs(t, h, alice, `w volume create big --size 33M`, "quota of disk: it is 64MiB, with 32MiB in use")
	shAs(t, h, alice, `w create c --mount x:/x --mount y:/y`, "over your quota")
	shAs(t, h, alice, `w volume create second --size 8M; w volume create third --size 8M`, "make volume third: over your quota of volumes")
	shAs(t, h, alice, `w volume remove second; w volume create big --size 32M; echo done`, "done")
	shAs(t, h, alice, `w volume remove data`, `in use by ["a"]`)
}

func TestOwnersHaveCommitsOfTheirOwn(t *testing.T) {
	t.Parallel()
	h := startWithOwners(t, harness.Set("owners.limits.disk", "16M"), harness.Set("owners.quota", map[string]string{"disk": "52M", "images": "2"}))
	shAs(t, h, alice, `w create a; w exec a -- dd if=/dev/urandom of=file bs=1M count=3; w commit a base; w image list`, "local:base")
	shAs(t, h, bob, `echo "<$(w image list | grep -c base)>"`, "<0>")
	shAs(t, h, bob, `w create b --rootfs local:base`, "local:base")
	shAs(t, h, bob, `w image remove local:base@uid1`, "is not a name for a commit")
	shAs(t, h, bob, `w clone a mine`, "unknown handle")
	shAs(t, h, bob, `echo "<$(w list)>"`, "<>")

	h.Restart()
	shAs(t, h, alice, `w create b --rootfs local:base; w clone b c; w exec c -- wc -c file`, "3145728")
	shAs(t, h, alice, `w clone b d`, "quota of disk")
	shAs(t, h, alice, `w commit a again`, "quota of disk")
	shAs(t, h, alice, `w commit b top; w destroy b c; w image remove local:base; w commit a again`, "quota of images")
	shAs(t, h, alice, `w image remove local:top; w commit a one; w commit a two; echo done`, "done")
}
