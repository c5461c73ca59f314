package integration_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// isolationRefuses requires that each script fails for a privileged job, and
// not for want of its program.
func isolationRefuses(t *testing.T, c *harness.Container, scripts ...string) {
	t.Helper()
	for _, script := range scripts {
		if got := c.RunAsRoot(script); got.Status == 0 || got.Status == 127 {
			t.Errorf("%s: %v", script, got)
		}
	}
}

// isolationProcess returns the host's id of the process with the given command line.
func isolationProcess(t *testing.T, h *harness.Host, args ...string) (pid int) {
	t.Helper()
	harness.WaitFor(t, "process "+args[0], func() bool {
		for _, pid = range h.Procs() {
			if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); string(line) == strings.Join(args, "\x00")+"\x00" {
				return true
			}
		}
		return false
	})
	return pid
}

func TestIsolationRootInsideIsNotRootOutside(t *testing.T) {
	h := harness.Start(t)
	owners := map[uint32]bool{0: true}
	for range 2 {
		c := h.Create(nil)
		rootfsExpect(t, c.RunAsRoot(`touch /made`), "")
		info, err := os.Stat(c.Info().GetContainerPath() + "/tmp/rootfs/made")
		if err != nil {
			t.Fatal(err)
		}
		owner := info.Sys().(*syscall.Stat_t).Uid
		if owners[owner] {
			t.Errorf("the container's root is %d on the host, which is not its alone", owner)
		}
		owners[owner] = true
	}

	c := h.Create(nil)
	var allowed uint64
	for _, capability := range []int{
		unix.CAP_AUDIT_WRITE, unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL,
		unix.CAP_NET_BIND_SERVICE, unix.CAP_SETFCAP, unix.CAP_SETGID, unix.CAP_SETPCAP, unix.CAP_SETUID, unix.CAP_SYS_CHROOT,
	} {
		allowed |= 1 << capability
	}
	const status = `grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2`
	rootfsExpect(t, c.RunAsRoot(status), fmt.Sprintf("%016x\n%016[1]x\n1\n2", allowed))
	rootfsExpect(t, c.Run(status), fmt.Sprintf("%016x\n%016x\n1\n2", 0, allowed))

	rootfsExpect(t, c.RunAsRoot(`install -m 4755 /usr/bin/id /tmp/id`), "")
	rootfsExpect(t, c.Run(`/tmp/id -un`), "vcap")
}

func TestIsolationHidesTheHost(t *testing.T) {
	h := harness.Start(t)
	marker := rootfsWrite(t, harness.TempDir(t), "marker", "")
	h.Listen("unix", "@isolation-marker")
	sleeper := h.Command("sleep", "7001")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() }()
	segment, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o666)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = unix.SysvShmCtl(segment, unix.IPC_RMID, nil) }()
	sightings := []string{
		`test -e ` + marker, `test -e /proc/self/root/../..` + marker, `test -S ` + h.Socket, `test -d ` + h.Depot,
		`grep -q '[7]001' /proc/[0-9]*/cmdline`, `grep isolation-marker /proc/net/unix`,
		`tail -n +2 /proc/sysvipc/shm | grep .`,
	}
	for _, script := range sightings {
		h.Sh(script) // what the host can see, so that the check means something
	}

	c := h.Create(nil)
	isolationRefuses(t, c, sightings...)
	isolationRefuses(t, c, `grep `+h.Depot+` /proc/self/mountinfo`, `grep -v ':/$' /proc/self/cgroup`, `grep . /proc/keys`)
	rootfsExpect(t, c.RunAsRoot(`ls /proc/self/fd`), "0\n1\n2\n3")
}

func TestIsolationHidesOtherContainers(t *testing.T) {
	h := harness.Start(t)
	other, c := h.Create(nil), h.Create(nil)
	rootfsExpect(t, other.RunAsRoot(`touch /marker /usr/marker /tmp/marker /dev/marker /dev/shm/marker; ipcmk -Q >/dev/null`), "")
	other.Spawn(`exec sleep 7002`)
	pid := isolationProcess(t, h, "sleep", "7002")

	isolationRefuses(t, c,
		`ls /marker /usr/marker /tmp/marker /dev/marker /dev/shm/marker | grep .`, `test -e `+other.Info().GetContainerPath(),
		`grep -q '[7]002' /proc/[0-9]*/cmdline`, `tail -n +2 /proc/sysvipc/msg | grep .`, `grep `+other.Handle+` /proc/self/mountinfo`)

	// Both have every namespace to themselves.
	for kind := range strings.FieldsSeq("user pid mnt net ipc uts cgroup") {
		theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
		if ours := strings.TrimSpace(c.Output("readlink /proc/self/ns/" + kind)); err != nil || ours == theirs {
			t.Errorf("%s namespaces: %s and %s (%v)", kind, ours, theirs, err)
		}
	}
}

func TestIsolationKeepsDevicesShut(t *testing.T) {
	h, tree, bound := harness.Start(t), harness.NewBusybox(t), harness.TempDir(t)
	for _, dir := range []string{tree, bound} {
		h.Sh(`mknod -m 666 "$1/node" c 1 5`, dir) // a second /dev/zero
	}
	c := h.Create(&proto.CreateRequest{
		Rootfs: &tree, BindMounts: []*proto.CreateRequest_BindMount{rootfsBind(bound, "/bound", proto.CreateRequest_BindMount_RW)},
	})
	rootfsExpect(t, c.RunAsRoot(`find /dev -type b -o -type c | sort | xargs`),
		"/dev/full /dev/null /dev/pts/ptmx /dev/random /dev/tty /dev/urandom /dev/zero")
	isolationRefuses(t, c, `head -c 1 /node`, `head -c 1 /bound/node`, `mknod /dev/another c 1 5`, `mknod /another c 1 5`)
}

func TestIsolationRootHasNoPowerOverBoundFiles(t *testing.T) {
	h, dir := harness.Start(t), harness.TempDir(t)
	rootfsWrite(t, dir, "public", "host")
	h.Sh(`chmod 600 "$1"`, rootfsWrite(t, dir, "private", "host"))
	rootfsWrite(t, dir, "bound/file", "")
	c := h.Create(&proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{
		rootfsBind(dir, "/rw", proto.CreateRequest_BindMount_RW),
		rootfsBind(filepath.Join(dir, "bound"), "/ro", proto.CreateRequest_BindMount_RO),
	}})
	rootfsExpect(t, c.RunAsRoot(`cat /rw/public`), "host")
	isolationRefuses(t, c,
		`cat /rw/private`, `echo x >>/rw/public`, `chown 0 /rw/public`, `chmod 666 /rw/public`, `rm -f /rw/public`, `touch /rw/new`,
		`cat /ro/../public`, `mount -o remount,bind,rw /ro`, `umount /ro`)
}

func TestIsolationKeepsMountsAndLimits(t *testing.T) {
	c := harness.Start(t).Create(nil)
	isolationRefuses(t, c,
		`mount -t tmpfs tmpfs /mnt`, `mount --bind /tmp /mnt`, `mount -o remount,bind,suid /`, `umount -l /proc/sys`,
		`unshare --mount true`, `unshare --user true`, `unshare --net true`,
		`hostname other`, `ulimit -Hn 1025`, `renice -n -1 -p $$`)
	rootfsExpect(t, c.RunAsRoot(`find /sys /proc/sys /proc/sysrq-trigger /proc/irq -maxdepth 4 -type f -writable 2>/dev/null; true`), "")
	rootfsExpect(t, c.Run(`cat /proc/sys/user/max_user_namespaces`), "0")
}

// The kernel counts inotify instances by the owner of a user namespace.
func TestIsolationOfInotifyInstances(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	c.Spawn(`exec sleep 7003`)
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", isolationProcess(t, h, "sleep", "7003")))
	if err != nil {
		t.Fatal(err)
	}
	defer ns.Close()
	owner, err := unix.IoctlGetUint32(int(ns.Fd()), unix.NS_GET_OWNER_UID)
	if err != nil {
		t.Fatal(err)
	}
	block, err := strconv.Atoi(strings.Fields(c.Output(`cat /proc/self/uid_map`))[1])
	if offset := int(owner) - block; err != nil || offset < 0 || offset > 65535 {
		t.Errorf("the namespace belongs to %d, outside the block at %d (%v)", owner, block, err)
	}
}

func TestIsolationProtectsInit(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	isolationRefuses(t, c,
		`: >>/dev/warden-init`, `rm -f /dev/warden-init`, `chmod 0 /dev/warden-init`,
		`: >>/proc/1/exe`, `: </proc/1/mem`, `readlink /proc/1/fd/3`, `prlimit --pid 1 --nofile=0:0`)
	rootfsExpect(t, c.RunAsRoot(`for signal in $(seq 64); do kill -$signal 1; done`), "")
	// Init blocks the other signals while it handles a TERM.
	rootfsExpect(t, c.RunAsRoot(`for i in $(seq 3000); do kill -TERM 1; kill -USR1 1; done`), "")
	rootfsExpect(t, c.Run(`echo alive`), "alive")
	if state := c.Info().GetState(); state != "active" {
		t.Errorf("the container is %s", state)
	}
}

func TestIsolationBoundsForks(t *testing.T) {
	h := harness.Start(t)
	limit, err := h.Client().LimitPids(h.Context(), &proto.LimitPidsRequest{Handle: &h.Create(nil).Handle})
	if err != nil || limit.GetMax() != 4096 {
		t.Errorf("the default pids limit is %v (%v), want 4096", limit, err)
	}

	h.Restart(harness.Set("server.container_pids_limit", 40))
	c, other := h.Create(&proto.CreateRequest{Rootfs: new(harness.Busybox(t))}), h.Create(nil)
	got := c.RunAsRoot(`i=0; while [ $i -lt 200 ]; do sleep 7004 & i=$((i + 1)); echo $i; done`)
	if forks := len(strings.Fields(got.Stdout)); forks < 20 || forks >= 40 || !strings.Contains(got.Stderr, "can't fork") {
		t.Errorf("%d forks under a limit of 40: %v", forks, got)
	}
	rootfsExpect(t, other.Run(`seq 3 | tail -1`), "3")
	if state := c.Info().GetState(); state != "active" {
		t.Errorf("the container is %s", state)
	}
	c.Destroy()
}
