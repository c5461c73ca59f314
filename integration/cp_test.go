//go:build !guest

package integration_test

import (
	"bytes"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// cpSteps runs shell lines in dir, each with a pattern for its output. In them,
// r runs a script as root in the container c.
func cpSteps(t *testing.T, h *harness.Host, dir string, steps [][2]string) {
	t.Helper()
	for _, step := range steps {
		ctlSays(t, h, `r() { w run --privileged c "$1"; }; umask 022; cd `+dir+"; "+step[0], step[1])
	}
}

func TestCpChangesOnlyWhatItIsAsked(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	cpSteps(t, h, dir, [][2]string{
		{`echo new >new; echo old contents | tee rw >ro; chmod 666 rw ro; mkdir -m 777 empty; mkdir -p over/rw; mkdir file; cp new file/dir
		  w create c -v $PWD/rw:/home/vcap/rw:rw -v $PWD/rw:/etc/rw:rw -v $PWD/ro:/home/vcap/ro:ro -v $PWD/empty:/home/vcap/dir:rw`, `handle : c\n`},

		// Mounts stay attached.
		{`w cp new c:rw; cat rw; stat -c %a rw; echo host >rw; r 'cat /home/vcap/rw'`, `new\n666\nhost\n`},
		{`w copy_in c new rw; cat rw; echo host >rw; w cp new c:/etc/rw; cat rw`, `new\nnew\n`},
		{`w cp new c:ro || w copy_in c new ro || r 'cat /home/vcap/ro'`, `([^\n]*read-only file system\n){2}old contents\n`},
		{`w cp file/ c: || w copy_in c file/ . || w copy_in c over/ . || :`, `([^\n]*a mount point is not replaced\n){3}`},
		{`w cp new c:dir; ls -A empty; r 'ls -A /home/vcap'`, `new\ndir\nro\nrw\n`},

		// So do the system's links, modes and devices.
		{`r 'mkdir -p /usr/games /opt/run; ln -s usr/games /games; ln -s /opt/run /etc/run'
		  mkdir -p tree/games tree/tmp etc/run; cp new tree/games/tool; cp new etc/run/pid
		  w cp --privileged tree/ c:/; w cp --privileged etc/ c:/etc; w cp --privileged file/ c:/tmp
		  r 'readlink /games; cat /usr/games/tool /opt/run/pid; stat -c %a /tmp'`, `usr/games\nnew\nnew\n1777\n`},
		{`w run c 'mkdir /tmp/own; ln -s /etc /tmp/own/run'; w cp --privileged etc/ c:/tmp/own || r 'test ! -e /etc/pid'`, `[^\n]*a link leads out[^\n]*\n`},
		{`w cp --privileged new c:/dev/null; r 'stat -c %F /dev/null'`, `character special file\n`},
		{`unshare -m sh -ec 'mount -t tmpfs private /dev; mknod /dev/null c 1 3; ln -s /proc/self/fd/1 /dev/stdout
		  wardenctl cp c:rw /dev/stdout | cat; { echo first; wardenctl cp c:rw /dev/stdout; } >out; cat out
		  wardenctl cp c:rw /dev/null; wardenctl cp c:/games /dev/stdout || test -c /dev/null -a -L /dev/stdout'`,
			`new\nfirst\nnew\n[^\n]*a device is not replaced\n`},

		// A tar stream that stops early changes nothing.
		{`tar c new tree | head -c 1024 | w cp - c:/tmp/ || w cp - c:/tmp/ </dev/null || r 'test ! -e /tmp/new'`, `([^\n]*cut short[^\n]*\n){2}`},
		{`tar cz new | w cp - c:/tmp/; w cp c:/tmp/new - | tar xO`, `new\n`},
		{`w cp --json c:absent . || :`, `.*"not_found".*"file".*`},
	})
}

func TestCpKeepsTimesAndOwners(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	cpSteps(t, h, dir, [][2]string{
		{`w create c; mkdir src; echo x >src/a; ln src/a src/b; ln -s a src/l; echo x >"src/$(printf 'caf\351')"
		  chown -hR 1234:5678 src; touch -h -d @1000000000.25 src/* src`, `handle : c\n`},
		{`w cp src c:plain; w cp c:plain back; diff -r src back; stat -c '%.2Y %u' back back/* | uniq; r 'stat -c "%U %h" /home/vcap/plain/a'`,
			`1000000000.25 0\nvcap 1\n`},
		{`w cp --archive src c:kept; w cp -a c:kept kept; stat -c %u:%g kept kept/* | uniq; r 'stat -c "%u:%g %h" /home/vcap/kept/a'; stat -c %h kept/b`,
			`1234:5678\n1234:5678 2\n2\n`},
		{`r 'echo db:x:70:71::/:/bin/sh >>/etc/passwd'; w cp --owner db src c:/etc/db; w cp --owner 80 src/a c:/etc/a; r 'stat -c %u:%g /etc/db /etc/db/l /etc/a'`,
			`70:71\n70:71\n80:80\n`},
		{`w cp --owner nobody:7 c:plain owned; stat -c %u:%g owned owned/* | uniq`, `65534:7\n`},
		{`w cp --owner no-one src c:x || r 'test ! -e /home/vcap/x'`, `[^\n]*no such user[^\n]*\n`},
		{`chown 100000 src; w cp -a src c:x || r 'ls -A /home/vcap'`, `[^\n]*outside the container's range[^\n]*\nkept\nplain\n`},

		// What cannot be read is reported, and the rest arrives.
		{`mknod src/null c 1 3; w cp src c:some || r 'cat /home/vcap/some/a'`, `[^\n]*a device is not copied\nx\n`},
		{`w cp --privileged c:/ root; ls -A root/proc; cat root/home/vcap/plain/a`, `x\n`},
		{`w pause c; w cp c:plain/a paused; cat paused; w cp paused c: || w resume c; r 'test ! -e /home/vcap/paused'`, `x\n[^\n]*'paused'.*`},
	})
}

func TestCopiesMeetTheLimits(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	c := h.Create(&proto.CreateRequest{Handle: new("c"), Limits: &proto.Limits{MemoryBytes: new(uint64(16 << 20)), DiskBytes: new(uint64(8 << 20))}})
	cpSteps(t, h, dir, [][2]string{
		{`yes | head -c 6M >fits; yes | head -c 12M >more; w cp fits c:/dev/shm/`, ``},
		{`w cp more c:/dev/shm/ || w copy_in c more /dev/shm/ || r 'ls -A /dev/shm'`, `(wardenctl: [^\n]*memory limit\n[^\n]*\n){2}fits\n`},
	})
	if info := c.Info(); info.GetState() != "active" || info.GetMemoryStat().GetCache() < 6<<20 {
		t.Errorf("the container is %s, and is charged %d bytes of files", info.GetState(), info.GetMemoryStat().GetCache())
	}
	// The disk has no room for both the old tree and the new.
	cpSteps(t, h, dir, [][2]string{
		{`mkdir tree; for n in 1 2 3 4 5; do yes | head -c 1M >tree/$n; done; w cp tree c:; echo new | tee -a tree/* >/dev/null
		  w cp tree c:; w cp c:tree back; diff -r tree back`, ``},
	})
}

func TestCopiesThatAreInterrupted(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	c := h.Create(&proto.CreateRequest{Handle: new("c")})
	// No copy of a terabyte ends before it is interrupted, and its holes take no space.
	const endless = `mkdir tree; echo new >tree/good; truncate -s 1024G tree/big`
	c.Output(endless + "; mkdir in; echo old >in/good")
	h.Sh(`cd "$1"; `+endless+"; mkdir out; echo old >out/good", dir)
	inside := func() string { return c.Output("cd in; ls -A; cat good") }
	outside := func() string { return h.Sh(`cd "$1/out"; ls -A; cat good`, dir) }
	unchanged := func(list func() string) {
		t.Helper()
		harness.WaitFor(t, "the copy to be undone", func() bool { return list() == "good\nold\n" })
	}
	start := func(list func() string, args ...string) *ctlProcess {
		t.Helper()
		p := startCtl(t, h, args...)
		harness.WaitFor(t, "the copy to begin", func() bool { return strings.Contains(list(), ".warden-") })
		return p
	}

	cpIn, cpOut := []string{"cp", dir + "/tree", "c:in"}, []string{"cp", "c:tree", dir + "/out"}
	for _, pair := range [][2][]string{{cpIn, cpOut}, {{"copy_in", "c", dir + "/tree", "in"}, {"copy_out", "c", "tree", dir + "/out"}}} {
		in, out := start(inside, pair[0]...), start(outside, pair[1]...)
		h.Kill()
		h.Start()
		in.fails()
		out.fails()
		unchanged(inside)
		unchanged(outside)
	}

	interrupted := start(outside, cpOut...)
	mustDo(t, interrupted.cmd.Process.Signal(syscall.SIGINT))
	interrupted.fails()
	unchanged(outside)

	copies := []*ctlProcess{start(inside, cpIn...), start(outside, cpOut...)}
	c.Destroy()
	for _, p := range copies {
		if complaint := p.fails(); !strings.Contains(complaint, "unknown handle") {
			t.Errorf("a copy that lost to Destroy says %q", complaint)
		}
	}
	unchanged(outside)
}

// fails waits for wardenctl to fail, and returns what it said.
func (p *ctlProcess) fails() string {
	p.t.Helper()
	if p.cmd.Wait() == nil {
		p.t.Errorf("%s succeeded", p.cmd)
	}
	return p.stderr.String()
}

func TestADrainLetsCopiesFinish(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	c.Output("truncate -s 16M /tmp/big")
	stream := copyStream(t, "file", []byte("whole\n")).Bytes()

	upload, download := h.Connect(), h.Connect()
	upload.Call(&proto.PutFilesRequest{Handle: &c.Handle, Path: new("/tmp"), Data: stream[:514]})
	var got bytes.Buffer
	piece := download.Call(&proto.GetFilesRequest{Handle: &c.Handle, Path: new("/tmp/big")})
	idle := h.Connect()
	mustPing(t, idle)
	h.Signal(syscall.SIGUSR2)
	mustBeClosed(t, idle)

	if reply, ok := upload.Call(&proto.PutFilesRequest{Handle: &c.Handle, Data: stream[514:], End: new(true)}).(*proto.PutFilesResponse); !ok {
		t.Errorf("the upload got %v", reply)
	}
	for ; !piece.(*proto.GetFilesResponse).GetEnd(); piece = download.Receive() {
		got.Write(piece.(*proto.GetFilesResponse).GetData())
	}
	if status := h.Wait(); status != 0 || got.Len() < 16<<20 {
		t.Errorf("the server exited with %d after %d bytes", status, got.Len())
	}
	h.Start()
	copyExpect(t, c.Output("cat /tmp/file"), "whole\n")
}
