package integration_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// rootfsExpect requires that a script succeeded with the given output, apart
// from white space at either end.
func rootfsExpect(t *testing.T, got harness.Result, want string) {
	t.Helper()
	if got.Status != 0 || strings.TrimSpace(got.Stdout) != want {
		t.Errorf("got %v\nwant %q", got, want)
	}
}

// rootfsWrite writes a file of the host, and returns its path.
func rootfsWrite(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func rootfsBind(source, target string, mode proto.CreateRequest_BindMount_Mode) *proto.CreateRequest_BindMount {
	return &proto.CreateRequest_BindMount{SrcPath: &source, DstPath: &target, Mode: &mode}
}

func TestRootfsKindsAreSetUpAlike(t *testing.T) {
	h := harness.Start(t, harness.Set("user.pool_start_uid", 20000))
	for name, path := range map[string]string{"built in": "", "debian": harness.Debian(t), "busybox": harness.Busybox(t)} {
		t.Run(name, func(t *testing.T) {
			c := h.For(t).Create(&proto.CreateRequest{Rootfs: &path})
			rootfsExpect(t, c.Run(`id -un; id -gn; pwd; stat -c %U:%G .`), "vcap\nvcap\n/home/vcap\nvcap:vcap")
			rootfsExpect(t, c.Run(`test $(id -u) = $(id -g) && echo $(( $(id -u) / 1000 ))`), "20")
			rootfsExpect(t, c.RunAsRoot(`id -un; pwd; stat -c %U / /etc /etc/passwd /bin/sh | uniq`), "root\n/root\nroot")
			rootfsExpect(t, c.Run(`hostname; cat /etc/hostname /etc/hosts`),
				fmt.Sprintf("%s\n%[1]s\n127.0.0.1 localhost\n%s %[1]s", c.Handle, c.Info().GetContainerIp()))
			rootfsExpect(t, c.Run(`for dir in . /tmp /dev/shm; do echo ok >$dir/f && cat $dir/f; done`), "ok\nok\nok")
			rootfsExpect(t, c.Run(`touch /etc/f /bin/f 2>/dev/null || echo refused`), "refused")
			rootfsExpect(t, c.Run(`for d in zero full random urandom; do head -c 1 /dev/$d; done 2>/dev/null | wc -c`), "4")
			rootfsExpect(t, c.Run(`exec 5<>/dev/ptmx; stat -c %U /dev/pts/0; echo fd >/dev/stdout`), "vcap\nfd")
		})
	}
}

func TestRootfsIsPrivateAndNeverWritten(t *testing.T) {
	h, tree := harness.Start(t), harness.NewBusybox(t)
	rootfsWrite(t, tree, "data/changed", "original")
	rootfsWrite(t, tree, "data/removed", "original")
	link := filepath.Join(harness.TempDir(t), "stack")
	h.Sh(`ln -s "$1" "$2"`, tree, link)
	const list = `find "$1" -printf '%p %U %m %s %C@\n' | sort`
	before := h.Sh(list, tree)

	request := &proto.CreateRequest{Rootfs: &link}
	first, second := h.Create(request), h.Create(request)
	rootfsExpect(t, first.RunAsRoot(`set -e; cd /data; printf mine >changed; rm removed; touch new; mv /data /moved; ls /moved`), "changed\nnew")
	rootfsExpect(t, second.Run(`cat /data/*`), "originaloriginal")
	if after := h.Sh(list, tree); after != before {
		t.Errorf("the rootfs was:\n%s\nand is:\n%s", before, after)
	}
}

func TestRootfsOwnVcapBecomesThePools(t *testing.T) {
	h, tree := harness.Start(t), harness.NewBusybox(t)
	rootfsWrite(t, tree, "etc/passwd", "root:x:0:0::/root:/bin/sh\nvcap:x:2000:3000::/home/vcap:/bin/sh\nwww:x:33:33::/:/bin/sh\n")
	rootfsWrite(t, tree, "etc/group", "root:x:0:\nvcap:x:3000:\nwww:x:33:\n")
	for _, name := range []string{"home/vcap/.profile", "opt/app/log", "opt/page"} {
		rootfsWrite(t, tree, name, "")
	}
	h.Sh(`cd "$1"; chown -R 2000:3000 home/vcap opt/app; chown 33:33 opt/page; chmod 700 home/vcap
		ln -sf /run/absent/resolv.conf etc/resolv.conf`, tree)

	for range 2 { // each with another uid
		c := h.Create(&proto.CreateRequest{Rootfs: &tree})
		rootfsExpect(t, c.Run(`stat -c %U:%G .profile /opt/app/log /opt/page`), "vcap:vcap\nvcap:vcap\nwww:www")
		rootfsExpect(t, c.Run(`echo more >>/opt/app/log && test $(id -u) != 2000 && grep -c ^vcap: /etc/passwd`), "1")
		rootfsExpect(t, c.Run(`stat -c %a .; stat -c %F /etc/resolv.conf | cut -c1-7`), "711\nregular")
	}
}

func TestRootfsBuiltInHasTheHostsToolsAndNoneOfItsData(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	rootfsExpect(t, c.Run(`echo a b | awk '{print $2}'; test -s /etc/ld.so.cache`), "b") // awk is an alternative
	const bundle = `cat /etc/ssl/certs/ca-certificates.crt 2>/dev/null | cksum`
	rootfsExpect(t, c.Run(bundle), strings.TrimSpace(h.Sh(bundle)))
	rootfsExpect(t, c.RunAsRoot(`cut -d: -f1 /etc/passwd; find /home /root /var /opt /srv /tmp /run /etc/shadow -type f 2>/dev/null; true`),
		"root\nnobody\nvcap")

	tool := "/usr/local/bin/" + c.Handle
	rootfsExpect(t, c.RunAsRoot(`install -D /usr/bin/echo `+tool+` && `+tool+` installed`), "installed")
	if _, err := os.Stat(tool); err == nil {
		t.Errorf("%s was written on the host", tool)
	}
	if _, err := os.Stat(filepath.Join(c.Info().GetContainerPath(), "tmp/rootfs", tool)); err != nil {
		t.Error(err)
	}
}

func TestRootfsTakesAPackage(t *testing.T) {
	c := harness.Start(t).Create(&proto.CreateRequest{Rootfs: new(harness.Debian(t))})
	rootfsExpect(t, c.RunAsRoot(`set -e; {
		mkdir -p -m 755 pkg/DEBIAN pkg/usr/bin pkg/var/lib/greet
		printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n' >pkg/DEBIAN/control
		printf '#!/bin/sh\nuseradd --system greeter && chown greeter /var/lib/greet\n' >pkg/DEBIAN/postinst
		printf '#!/bin/sh\necho hello from $(id -un)\n' >pkg/usr/bin/greet
		chmod 755 pkg/DEBIAN/postinst pkg/usr/bin/greet
		dpkg-deb -Znone --build pkg && dpkg -i pkg.deb; } >&2 </dev/null
		stat -c %U /var/lib/greet; su vcap -c greet </dev/null`), "greeter\nhello from vcap")

	// What the DEA does before it unpacks a droplet.
	rootfsExpect(t, c.RunAsRoot(`mkdir /home/vcap/app && chown vcap:vcap /home/vcap/app && rm -rf /app && ln -s /home/vcap/app /app`), "")
	rootfsExpect(t, c.Run(`touch /app/f && ls app`), "f")
	rootfsExpect(t, c.Run(`ping -c 1 127.0.0.1 | grep -o '1 received'`), "1 received")
}

func TestRootfsWritesShowOnTheHost(t *testing.T) {
	h := harness.Start(t, harness.Server("sh", "-c", `umask 077; exec "$0" "$@"`, harness.Binary("wardend")))
	for _, path := range []string{"", harness.Busybox(t)} {
		c := h.Create(&proto.CreateRequest{Rootfs: &path})
		uid := strings.TrimSpace(c.Output(`mkdir logs; echo started >logs/out; id -u`))
		dir := c.Info().GetContainerPath()
		if info, err := os.Lstat(dir + "/tmp/rootfs"); err != nil || !info.IsDir() {
			t.Errorf("tmp/rootfs is not a directory: %v", err)
		}
		if _, err := os.Lstat(dir + "/rootfs"); err == nil {
			t.Error("CONTAINER_PATH/rootfs exists")
		}
		rootfsExpect(t, h.Exec("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
			"sh", "-c", `cat "$0"; stat -c %u "$0"`, dir+"/tmp/rootfs/home/vcap/logs/out"), "started\n"+uid)
	}
}

func TestRootfsSharedMemoryCountsAsMemory(t *testing.T) {
	c := harness.Start(t).Create(nil)
	c.Output(`head -c 16M /dev/zero >/dev/shm/segment`)
	harness.Eventually(t, func() error {
		if cache := c.Info().GetMemoryStat().GetTotalCache(); cache < 15<<20 {
			return fmt.Errorf("total_cache is %d", cache)
		}
		return nil
	})
}

func TestRootfsBindMounts(t *testing.T) {
	h := harness.Start(t)
	droplet, shared := harness.TempDir(t), harness.TempDir(t)
	setting := rootfsWrite(t, harness.TempDir(t), "setting", "on")
	h.Sh(`chmod 777 "$1" "$2"`, droplet, shared)
	c := h.Create(&proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{
		rootfsBind(droplet, droplet, proto.CreateRequest_BindMount_RO),
		rootfsBind(shared, "/home/vcap/a shared dir", proto.CreateRequest_BindMount_RW),
		rootfsBind(setting, "/etc/app/setting", proto.CreateRequest_BindMount_RO),
	}})

	rootfsWrite(t, droplet, "late", "downloaded")
	rootfsExpect(t, c.Run(`cat `+droplet+`/late /etc/app/setting`), "downloadedon")
	if got := c.RunAsRoot(`touch ` + droplet + `/f`); !strings.Contains(got.Stderr, "Read-only file system") {
		t.Errorf("a write to a read-only mount: %v", got)
	}
	uid := strings.TrimSpace(c.Output(`echo out >"a shared dir/f"; id -u`))
	rootfsExpect(t, h.Exec("sh", "-c", `cat "$0"; stat -c %u "$0"`, shared+"/f"), "out\n"+uid)

	c.Destroy()
	h.Drain()
	rootfsExpect(t, h.Exec("cat", shared+"/f", droplet+"/late"), "out\ndownloaded")
}

func TestRootfsRefusals(t *testing.T) {
	h, dir := harness.New(t), harness.TempDir(t)
	h.Sh(`cd "$1"; mkdir empty ramfs; mount -t ramfs ramfs ramfs`, dir)
	h.Start()
	bind := func(source, target string) *proto.CreateRequest {
		return &proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{rootfsBind(source, target, proto.CreateRequest_BindMount_RO)}}
	}
	client := h.Client()
	for want, request := range map[string]*proto.CreateRequest{
		"rootfs " + dir + "/absent not found":                                  {Rootfs: new(dir + "/absent")},
		"rootfs " + dir + "/ramfs is on a filesystem that cannot be id-mapped": {Rootfs: new(dir + "/ramfs")},
		"Source path for bind mount does not exist: " + dir + "/absent":        bind(dir+"/absent", "/mnt"),
		"a bind mount cannot replace the container's root":                     bind(dir, "/"),
		"/etc/passwd/x: not a directory":                                       bind(dir+"/empty", "/etc/passwd/x"),
	} {
		if _, err := client.Create(h.Context(), request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if handles, err := client.List(h.Context()); err != nil || len(handles) > 0 {
		t.Errorf("List gives %q, %v", handles, err)
	}
}

func TestRootfsResolvesNames(t *testing.T) {
	h := harness.New(t, harness.Set("network.allow_networks", []string{harness.RemoteIP}))
	go rootfsServeDNS(h.Outside.ListenPacket("udp", harness.RemoteIP+":53"), netip.MustParseAddr("192.0.2.7"))
	dir := harness.TempDir(t)
	upstream := "search upstream.test\nnameserver " + harness.RemoteIP
	h.Sh(`mkdir -p /run/systemd/resolve; touch /run/systemd/resolve/resolv.conf
		mount --bind "$1" /etc/resolv.conf; mount --bind "$2" /run/systemd/resolve/resolv.conf`,
		rootfsWrite(t, dir, "stub", "nameserver 127.0.0.53\n"), rootfsWrite(t, dir, "upstream", upstream))
	const lookUp = `cat /etc/resolv.conf; getent ahostsv4 app.test. | head -1 | cut -d' ' -f1`

	h.Start()
	rootfsExpect(t, h.Create(nil).Run(lookUp), upstream+"\n192.0.2.7")
	h.Restart(harness.Set("network.dns_servers", []string{harness.RemoteIP}))
	rootfsExpect(t, h.Create(nil).Run(lookUp), "nameserver "+harness.RemoteIP+"\n192.0.2.7")
}

// rootfsServeDNS gives one answer to every question, until conn is closed.
func rootfsServeDNS(conn net.PacketConn, answer netip.Addr) {
	for packet := make([]byte, 1500); ; {
		n, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(packet[:n]) != nil || len(m.Questions) != 1 {
			continue
		}
		m.Response, m.RecursionAvailable = true, true
		m.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: answer.As4()},
		}}
		if reply, err := m.Pack(); err == nil {
			_, _ = conn.WriteTo(reply, from)
		}
	}
}

// libcontainer starts the server's own file again, from another mount namespace.
func TestRootfsIsMadeAfterTheProgramsAreReplaced(t *testing.T) {
	dir := harness.TempDir(t)
	h := harness.New(t, harness.Server(dir+"/wardend"), harness.Set("server.warm_containers", 0))
	h.Sh(`mount -t tmpfs tmpfs "$1"; cp "$2" "$3" "$1"`, dir, harness.Binary("wardend"), harness.Binary("warden-init"))
	h.Start()
	rootfsExpect(t, h.Create(nil).Run(`echo before`), "before")
	h.Sh(`cd "$1"; for program in wardend warden-init; do rm $program; echo broken >$program; done`, dir)
	rootfsExpect(t, h.Create(nil).Run(`echo after`), "after")
}
