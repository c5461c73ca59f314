//go:build !guest

package integration_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func owning(source, target string, mode proto.CreateRequest_BindMount_Mode) *proto.CreateRequest {
	return &proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{{SrcPath: &source, DstPath: &target, Mode: &mode, Own: new(true)}}}
}

// checkout returns a private directory of the host's user 4321:4322.
func checkout(t *testing.T, h *harness.Host) string {
	dir := harness.TempDir(t)
	h.Sh(`cd "$1"; echo secret >key; chown -R 4321:4322 .; echo other >roots; chmod 600 key roots; chmod 700 .`, dir)
	return dir
}

func TestOwnMountShowsTheOwnerAsTheContainersUser(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	dir := checkout(t, h)
	rootfsExpect(t, h.Ctl("create", "build", "--keep", "-v", dir+":/src:rw,own", "--mount", "deps:/src/lib/deps",
		"-v", dir+"/key:/key:own", "-v", dir+"/roots:/roots:own"), "handle : build")
	const script = `cd /src; cat key /key /roots; mkdir -p out; echo built >out/file; stat -c %U:%G . out/file
		! cat roots 2>/dev/null && ! touch /key 2>/dev/null && ! chmod u+s out/file 2>/dev/null`
	const want = "secret\nsecret\nother\nvcap:vcap\nvcap:vcap"
	rootfsExpect(t, h.Ctl("run", "build", script), want)
	h.Reboot()
	h.Start()
	rootfsExpect(t, h.Ctl("run", "build", script), want)
	if others := h.Sh(`cd "$1"; find . ! -uid 4321 -o ! -gid 4322`, dir); others != "./roots\n" {
		t.Errorf("not the owner's:\n%s", others)
	}

	for _, owner := range []string{"0:4322", "4321:0"} {
		h.Sh(`chown "$2" "$1"`, dir, owner)
		if _, err := h.Client().Create(h.Context(), owning(dir, "/src", proto.CreateRequest_BindMount_RW)); !errors.Is(err, client.ErrDenied) ||
			!strings.Contains(err.Error(), dir) {
			t.Errorf("a source of %s gave %v", owner, err)
		}
	}
	h.Reboot()
	h.Start()
	fleetRefuses(t, h.Ctl("start", "build"), "cannot be mounted rw,own")
}

func TestIsolationOwnMountTakesNoPrivilegedFile(t *testing.T) {
	h := harness.Start(t, harness.Set("server.container_rootfs_path", harness.Services(t)), noWarm())
	dir := checkout(t, h)
	request := owning(dir, "/src", proto.CreateRequest_BindMount_RW)
	request.AllowSetuid = new(true)
	c, plain := h.Create(request), h.Create(nil)
	c.Output(`cp /usr/bin/id /src/program; chmod 755 /src/program`)
	plain.Output(`touch /tmp/program`)

	// These are the calls that take a mode, with the numbers that x86-64 gives them.
	calls := []string{`chmod(04755, $p)`, `chmod(02755, $p)`, `open(F, $p) && chmod(04755, \*F)`, `sysopen(F, $new, 0101, 04755)`, `sysopen(F, $dir, 020200001, 04755)`}
	if runtime.GOARCH == "amd64" {
		for _, call := range []string{`268, -100, $p, 04755`, `452, -100, $p, 04755, 0`, `85, $new, 04755`, `2, $new, 0101, 04755`, `133, $new, 0104755, 0`,
			`259, -100, $new, 0104755, 0`, `437, -100, $new, $how, 24`} {
			calls = append(calls, "syscall("+call+") >= 0")
		}
	}
	for _, call := range calls {
		script := `perl -e '($dir, $p, $new, $how) = ("%s", "%[1]s/program", "%[1]s/new", pack("QQQ", 0101, 04755, 0)); print((%s) ? "made" : "refused")'`
		rootfsExpect(t, c.Run(fmt.Sprintf(script, "/src", call)), "refused")
		if !strings.Contains(call, "(452,") { // fchmodat2 is younger than some kernels.
			rootfsExpect(t, plain.Run("rm -f /tmp/new; "+fmt.Sprintf(script, "/tmp", call)), "made")
		}
	}
	isolationRefuses(t, c, `chmod u+s /src/program`, `chown 0 /src/program`, `chgrp 0 /src/program`, `touch /src/new`, `cat /src/roots`,
		`test $(($(sed -n 's/^CapBnd:\t/0x/p' /proc/self/status) >> 31 & 1)) = 1`) // CAP_SETFCAP

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	mustDo(t, errors.Join(w.WriteHeader(&tar.Header{Name: "put", Mode: 0o6755}), w.Close()))
	put := h.Command(harness.Binary("wardenctl"), "--socket", h.Socket, "put_files", c.Handle, "/src")
	put.Stdin = &archive
	mustDo(t, put.Run())
	if found := h.Sh(`cd "$1"; test -e put; find . -perm /6000 -o -uid 0 -o -gid 0`, dir); found != "./roots\n" {
		t.Errorf("privileged files on the host:\n%s", found)
	}
}

func TestIsolationWithSetuid(t *testing.T) {
	h := harness.Start(t, harness.Set("server.container_rootfs_path", harness.Services(t)))
	dir := harness.TempDir(t)
	h.Sh(`cd "$1"; chmod 755 .; install -m 4755 /usr/bin/id id; echo host >private; chmod 600 private`, dir)
	request := mounting("allowed", "v:/volume")
	request.AllowSetuid, request.BindMounts = new(true), append(request.BindMounts, rootfsBind(dir, "/bound", proto.CreateRequest_BindMount_RW))
	c, plain := h.Create(request), h.Create(nil)
	const setUp = `echo 'vcap ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/vcap`
	rootfsExpect(t, c.RunAsRoot(setUp), "")
	rootfsExpect(t, plain.RunAsRoot(setUp), "")
	if got := plain.Run(`sudo id -u`); got.Status == 0 {
		t.Errorf("by default sudo gave %v", got)
	}
	if got := c.Run(`sudo id -u`); got.Stdout != "0\n" || got.Stderr != "" {
		t.Errorf("sudo gave %v", got)
	}

	// sudo gives what a privileged job has anywhere, and init has no more than usual.
	const powers = ` grep -hE '^(Cap...|Seccomp):' /proc/self/status /proc/1/task/*/status | sort -u`
	rootfsExpect(t, c.Run(`sudo`+powers), strings.TrimSpace(plain.RunAsRoot(powers).Stdout))
	for _, script := range []string{
		`cat /bound/private`, `touch /bound/new`, `mount -t tmpfs tmpfs /mnt`, `umount /volume`, `mount -o remount,suid /bound`, `unshare --user true`,
		`mknod /node c 1 5`, `hostname other`, `cat /proc/1/environ`, `sh -c 'echo 1 >/proc/sys/vm/drop_caches'`, `test -e ` + h.Depot,
	} {
		if got := c.Run(`command -v ` + strings.Fields(script)[0] + ` || exit 0; sudo ` + script); got.Status == 0 {
			t.Errorf("sudo %s: %v", script, got)
		}
	}
	rootfsExpect(t, c.Run(`sudo install -m 4755 /usr/bin/id /volume/id; /volume/id -un; /bound/id -un`), "vcap\nvcap")
	c.Spawn(`sudo sleep 7005`)
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", isolationProcess(t, h, "sleep", "7005"))))(t)
	block := strings.Fields(c.Output(`cat /proc/self/uid_map`))[1]
	if want := fmt.Sprintf("Uid:\t%s\t%[1]s\t%[1]s\t%[1]s\n", block); block == "0" || !strings.Contains(string(status), want) {
		t.Errorf("on the host, sudo's child is not %s:\n%s", block, status)
	}
}

func TestPingWorksWithSetuid(t *testing.T) {
	h := harness.Start(t, noWarm())
	for _, rootfs := range []string{"", harness.Debian(t)} {
		c := h.Create(&proto.CreateRequest{Rootfs: &rootfs, AllowSetuid: new(true)})
		rootfsExpect(t, c.Run(`ping -c 1 127.0.0.1 >/dev/null`), "")
	}
}

func TestSetuidContainersAreKeptWarm(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("server.warm_containers", 1))
	const mode = `grep NoNewPrivs /proc/self/status | cut -f2`
	h.Create(&proto.CreateRequest{AllowSetuid: new(true)})
	for allow, want := range map[bool]string{true: "0", false: "1"} {
		harness.WaitFor(t, "a Create that finds its machine built", func() bool {
			built := strings.Fields(h.Sh(`ls "$1"`, h.Depot))
			c := h.Create(&proto.CreateRequest{AllowSetuid: &allow})
			defer c.Destroy()
			rootfsExpect(t, c.Run(mode), want)
			return slices.Contains(built, c.Handle)
		})
	}
}

func TestRollbackOfSetuidAndOwnMounts(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	const mode = `grep NoNewPrivs /proc/self/status | cut -f2`
	c := h.Create(&proto.CreateRequest{AllowSetuid: new(true), Keep: new(true)})
	h.Reboot()
	h.Restart(without("setuid", "own-mounts"))
	rootfsExpect(t, c.Run(mode), "1")
	for _, request := range []*proto.CreateRequest{{AllowSetuid: new(true)}, owning(h.Dir, "/src", proto.CreateRequest_BindMount_RO)} {
		if _, err := h.Client().Create(h.Context(), request); !errors.Is(err, client.ErrUnsupported) {
			t.Errorf("%v gave %v", request, err)
		}
	}
	h.Reboot()
	h.Restart(without())
	rootfsExpect(t, c.Run(mode), "0")

	owner := h.Create(owning(checkout(t, h), "/src", proto.CreateRequest_BindMount_RW))
	h.Restart(without("own-mounts"))
	if err := owner.Client.Destroy(h.Context(), owner.Handle); !errors.Is(err, client.ErrDenied) {
		t.Errorf("Destroy gave %v", err)
	}
	h.Restart(without())
	rootfsExpect(t, owner.Run(`cat /src/key`), "secret")
}
