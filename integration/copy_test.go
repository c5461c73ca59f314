package integration_test

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// copyListing describes the tree at $1 in words that busybox and the host's tools share.
const copyListing = `cd "$1"; for f in $(find . | sort); do stat -c '%n %A %u:%g' $f; [ -L $f ] && readlink $f || [ -d $f ] || stat -c %h $f | cat - $f; done`

const copyTree = `umask 022; cd "$1"; mkdir -p tree/sub; cd tree; echo a >a; chmod 751 a; ln a hard; echo b >sub/b; ln -s /etc/passwd link; mkfifo pipe; chmod 555 sub`

func copyTreeOwnedBy(owner string) string {
	return strings.ReplaceAll(`. drwxr-xr-x @
./a -rwxr-x--x @
1
a
./hard -rwxr-x--x @
1
a
./link lrwxrwxrwx @
/etc/passwd
./sub dr-xr-xr-x @
./sub/b -rw-r--r-- @
1
b
`, "@", owner)
}

func copyOut(h *harness.Host, c *harness.Container, src, dst, owner string) error {
	request := &proto.CopyOutRequest{Handle: &c.Handle, SrcPath: &src, DstPath: &dst}
	if owner != "" {
		request.Owner = &owner
	}
	return c.Client.CopyOut(h.Context(), request)
}

func copyExpect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func copySharing(dir string) *proto.CreateRequest {
	return &proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{{SrcPath: &dir, DstPath: new("/shared"), Mode: proto.CreateRequest_BindMount_RW.Enum()}}}
}

func TestCopyIn(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	h.Sh(copyTree+"; chmod 700 ..", dir)
	c := h.Create(nil)
	copyIn := func(src, dst string) error { return c.Client.CopyIn(h.Context(), c.Handle, dir+"/"+src, dst) }
	want := copyTreeOwnedBy(strings.TrimSpace(c.Output("echo $(id -u):$(id -g)")))

	mustDo(t, copyIn("tree", "/tmp"))
	copyExpect(t, c.Output("set /tmp/tree; "+copyListing), want)
	mustDo(t, copyIn("tree/", "made"))
	mustDo(t, copyIn("tree/", "made")) // over a read-only directory
	copyExpect(t, c.Output("set /home/vcap/made; "+copyListing), want)
	mustDo(t, copyIn("tree/a", "/dev/shm/renamed"))
	mustDo(t, copyIn("tree/sub/", "/tmp"))
	copyExpect(t, c.Output("cat /dev/shm/renamed /tmp/b; stat -c %a /tmp"), "a\nb\n1777\n")

	mustFail(t, copyIn("absent", "new/"), dir+`/absent": no such file`)
	mustFail(t, copyIn("tree", "no/such"), `"/home/vcap/no/such": no such file`)
	mustFail(t, copyIn("tree/a", "/etc/passwd"), "permission denied")
	mustFail(t, copyIn("tree/a", "a\x00b"), "NUL")
	copyExpect(t, c.Output("ls -A"), "made\n")

	mustDo(t, c.Client.Stop(h.Context(), &proto.StopRequest{Handle: &c.Handle}))
	mustFail(t, copyIn("tree", "/tmp"), "Container state must be one of 'active', current state is 'stopped'")
}

func TestCopyOut(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	c := h.Create(nil)
	c.Output("set .; " + copyTree + "; cd; echo x >setuid; chmod 6755 setuid")
	c.RunAsRoot("umask 077; echo private >/tmp/private; umask 022; echo public >/tmp/public")

	for owner, ids := range map[string]string{"": "0:0", "nobody": "65534:0", "daemon:nogroup": "1:65534", "4321:8765": "4321:8765"} {
		mustDo(t, copyOut(h, c, "tree", dir+"/to"+owner, owner))
		copyExpect(t, h.Sh(copyListing, dir+"/to"+owner+"/tree"), copyTreeOwnedBy(ids))
	}
	mustDo(t, copyOut(h, c, "setuid", dir+"/renamed", ""))
	copyExpect(t, h.Sh(`stat -c %a "$1"`, dir+"/renamed"), "755\n")

	mustFail(t, copyOut(h, c, "tree", dir+"/x", "no-one"), "no such user")
	mustFail(t, copyOut(h, c, "tree", dir+"/x", "0:no-group"), "no such group")
	mustFail(t, copyOut(h, c, "absent", dir+"/x", ""), `"/home/vcap/absent": no such file`)
	mustFail(t, copyOut(h, c, "tree", dir+"/x/y", ""), dir+`/x/y": no such file`)
	mustFail(t, copyOut(h, c, "/dev/zero", dir+"/x", ""), "not a file")
	if _, err := os.Lstat(dir + "/x"); err == nil {
		t.Error("a failed copy made its destination")
	}
	mustFail(t, copyOut(h, c, "/tmp/", dir+"/partial", ""), `"/tmp/private": permission denied`)
	copyExpect(t, h.Sh(`ls -A "$1"`, dir+"/partial"), "public\n")

	mustDo(t, c.Client.Stop(h.Context(), &proto.StopRequest{Handle: &c.Handle, Kill: new(true)}))
	mustDo(t, copyOut(h, c, "/home/vcap/tree/", dir+"/stopped", ""))
	copyExpect(t, h.Sh(copyListing, dir+"/stopped"), copyTreeOwnedBy("0:0"))
}

func TestCopyResolvesLinksInsideTheContainer(t *testing.T) {
	h, private, shared, out := harness.Start(t, onBusybox(t)), harness.TempDir(t), harness.TempDir(t), harness.TempDir(t)
	h.Sh(`echo secret >"$1/file"; chmod 777 "$1" "$1/file" "$2"; echo new >"$3/new"; ln -s "$3" "$2/operators"`, private, shared, out)
	c := h.Create(copySharing(shared))
	c.Output(fmt.Sprintf("ln -s %s absolute; ln -s ../../../../../../../../..%[1]s relative; ln -s %[1]s /shared/planted; ln -s /tmp inside; echo own >own", private))

	for _, path := range []string{"absolute", "relative", "/../../../../.." + private, "/shared/planted", "/shared/../../../.." + private, "/proc/self/root" + private, "/proc/1/root" + private} {
		if copyOut(h, c, path+"/file", out, "") == nil || c.Client.CopyIn(h.Context(), c.Handle, out+"/new", path+"/file") == nil {
			t.Errorf("%s led somewhere", path)
		}
	}
	// The host's side of a copy can pass through the container's files too.
	for _, planted := range []string{shared + "/planted", c.Info().GetContainerPath() + "/tmp/rootfs/home/vcap/absolute"} {
		mustFail(t, copyOut(h, c, "own", planted, ""), "belongs to a container")
		mustFail(t, copyOut(h, c, "own", planted+"/file", ""), "belongs to a container")
		mustFail(t, c.Client.CopyIn(h.Context(), c.Handle, planted+"/file", "/tmp"), "belongs to a container")
	}
	mustFail(t, copyOut(h, h.Create(nil), "/etc/hostname", shared+"/planted", ""), "belongs to a container")
	copyExpect(t, h.Sh(`ls -A "$1"; cat "$1/file"; ls -A "$2"`, private, out), "file\nsecret\nnew\n")

	mustDo(t, c.Client.CopyIn(h.Context(), c.Handle, shared+"/operators/new", "inside"))
	copyExpect(t, c.Output("cat /tmp/*"), "new\n")

	open := must(os.Open(out))(t)
	defer open.Close()
	mustDo(t, copyOut(h, c, "own", fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), open.Fd()), ""))
	copyExpect(t, string(must(os.ReadFile(out+"/own"))(t)), "own\n")
}

func TestCopyWhileTheContainerSwapsDirectoriesForLinks(t *testing.T) {
	h, private, shared, out := harness.Start(t, onBusybox(t)), harness.TempDir(t), harness.TempDir(t), harness.TempDir(t)
	h.Sh(`echo secret >"$1/file"; chmod 777 "$1" "$1/file" "$2"`, private, shared)
	c := h.Create(copySharing(shared))
	c.Output(fmt.Sprintf("mkdir -p src/d /shared/d; echo own >src/d/file; ln -s %s /shared/link", private))
	c.Spawn("cd /shared; while :; do mv d real; mv link d; mv d link; rm -rf d; mv real d; ln -sfn " + private + " link; done 2>/dev/null")

	rounds, succeeded := 25, 0
	if harness.InGuest() {
		rounds = 5
	}
	for i := range rounds {
		for _, err := range []error{
			copyOut(h, c, "/shared/", fmt.Sprint(out, "/", i), ""),
			copyOut(h, c, "src/d", shared, ""),
			c.Client.CopyIn(h.Context(), c.Handle, shared+"/", fmt.Sprint("/tmp/", i)),
		} {
			if err == nil {
				succeeded++
			}
		}
	}
	if succeeded == 0 {
		t.Error("no copy succeeded, so nothing was shown")
	}
	copyExpect(t, h.Sh(`ls -A "$1"; cat "$1/file"; grep -rl secret "$2" || true`, private, out), "file\nsecret\n")
	copyExpect(t, c.Output("find /tmp -type f | xargs -r grep -l secret; true"), "")
}

func TestCopyInMeetsTheDiskLimit(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	h.Sh(`yes | head -c 8M >"$1/big"`, dir)
	c := h.Create(&proto.CreateRequest{Limits: &proto.Limits{DiskBytes: new(uint64(2 << 20))}})
	err := c.Client.CopyIn(h.Context(), c.Handle, dir+"/big", "")
	if err == nil || !strings.Contains(err.Error(), "no space") && !strings.Contains(err.Error(), "quota") {
		t.Errorf("got %v", err)
	}
	copyExpect(t, c.Output("ls -A"), "")
}

func copyStream(t *testing.T, name string, content []byte) *bytes.Buffer {
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	mustDo(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content)), Uid: 99}))
	must(w.Write(content))(t)
	mustDo(t, w.Close())
	return &stream
}

func TestCopyStreams(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	put := func(path string, privileged bool, stream io.Reader) error {
		return c.Client.PutFiles(h.Context(), &proto.PutFilesRequest{Handle: &c.Handle, Path: &path, Privileged: &privileged}, stream)
	}
	get := func(path string, privileged bool, stream io.Writer) error {
		return c.Client.GetFiles(h.Context(), &proto.GetFilesRequest{Handle: &c.Handle, Path: &path, Privileged: &privileged}, stream)
	}
	content := make([]byte, 17<<20) // more than a frame holds
	must(rand.Read(content))(t)

	mustFail(t, put("/etc/", false, copyStream(t, "big", content)), "permission denied")
	mustDo(t, put("/etc/", true, copyStream(t, "big", content)))
	copyExpect(t, c.RunAsRoot("stat -c '%u %a' /etc/big; sha256sum </etc/big").Stdout, fmt.Sprintf("0 600\n%x  -\n", sha256.Sum256(content)))

	var stream bytes.Buffer
	mustFail(t, get("/etc/big", false, io.Discard), "permission denied")
	mustDo(t, get("/etc/big", true, &stream))
	untar := exec.Command("tar", "xO", "big")
	untar.Stdin = &stream
	if got := must(untar.Output())(t); !bytes.Equal(got, content) {
		t.Errorf("tar finds %d other bytes in the stream", len(got))
	}

	mustFail(t, put("", false, copyStream(t, "../up", nil)), `".." is not allowed`)
	mustFail(t, put("", false, bytes.NewReader(content[:4096])), "invalid tar header")
	mustFail(t, put("", false, io.LimitReader(copyStream(t, "cut", content), 1<<20)), "cut short")
	copyExpect(t, c.Output("ls -A"), "")
}

func TestCopyStreamsThatAreAbandoned(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	c.Output("truncate -s 1G /tmp/big")
	begin := func() *harness.Conn {
		conn := h.Connect()
		half := copyStream(t, "half", bytes.Repeat([]byte("x"), 1<<20)).Bytes()[:1<<19]
		if reply, ok := conn.Call(&proto.PutFilesRequest{Handle: &c.Handle, Path: new("/home/vcap"), Data: half}).(*proto.PutFilesResponse); !ok {
			t.Fatalf("got %v", reply)
		}
		harness.WaitFor(t, "the upload to begin", func() bool { return c.Output("ls -A") != "" })
		return conn
	}
	tidied := func() bool { return c.Output("ls -A") == "" }

	mustDo(t, begin().Close())
	harness.WaitFor(t, "the half file to go after a disconnect", tidied)

	confused := begin()
	mustRefuse(t, confused.Call(&proto.PingRequest{}), "an upload is under way")
	mustRefuse(t, confused.Call(&proto.PutFilesRequest{Handle: &c.Handle, End: new(true)}), "no upload is under way")
	harness.WaitFor(t, "the half file to go after a refusal", tidied)

	stall := func() {
		begin()
		h.Connect().Call(&proto.GetFilesRequest{Handle: &c.Handle, Path: new("/tmp/big")})
	}
	stall()
	h.Restart()
	harness.WaitFor(t, "the half file to go after a drain", tidied)

	stall()
	c.Destroy()
	awaitNoLeftovers(t, h, c.Handle)
}
