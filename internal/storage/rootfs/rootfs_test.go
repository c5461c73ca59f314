package rootfs

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/kernel/idmap"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, root, name, content string, mode os.FileMode) string {
	t.Helper()
	path := filepath.Join(root, name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), mode))
	return path
}

func TestResolve(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	file := write(t, dir, "tree/file", "", 0o644)
	check(t, os.Symlink("tree", dir+"/link"))
	check(t, os.Symlink("absent", dir+"/dangling"))

	if source, err := Resolve(dir + "/link/"); err != nil || !slices.Equal(source.Layers, []string{dir + "/tree"}) {
		t.Errorf("a link: %v, %v", source, err)
	}
	for path, want := range map[string]string{dir + "/dangling": "not found", file + "/x": "not found", file: "is not a directory"} {
		if _, err := Resolve(path); err == nil || err.Error() != "rootfs "+path+" "+want {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestResolvConf(t *testing.T) {
	conf, _, err := ResolvConf([]netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.IPv6Loopback(), netip.MustParseAddr("192.0.2.2")})
	if want := "nameserver 192.0.2.1\nnameserver 192.0.2.2\n"; err != nil || string(conf) != want {
		t.Errorf("got %q, %v; want %q", conf, err, want)
	}
	if conf, hasServer, err := ResolvConf([]netip.Addr{netip.MustParseAddr("127.0.0.1")}); hasServer || err != nil || string(conf) != noServer {
		t.Errorf("only loopback: got %q, %v, %v", conf, hasServer, err)
	}
	for name, tc := range map[string]struct{ host, upstream, want string }{
		"plain":         {"search a\nnameserver 192.0.2.1", "nameserver 192.0.2.9\n", "search a\nnameserver 192.0.2.1\n"},
		"stub":          {"nameserver 127.0.0.53\n", "nameserver 192.0.2.9\n", "nameserver 192.0.2.9\n"},
		"mixed":         {"nameserver ::1\nnameserver\t192.0.2.1\n", "nameserver 192.0.2.9\n", "nameserver 192.0.2.1\n"},
		"IPv6":          {"nameserver 2001:db8::1\nnameserver fe80::1%eth0\nnameserver ::ffff:192.0.2.1\n", "", "nameserver 192.0.2.1\n"},
		"only IPv6":     {"nameserver 2001:db8::1\n", "nameserver 192.0.2.9\n", "nameserver 192.0.2.9\n"},
		"junk":          {"nameserver\nnameserver dns.test\nnameserver 0.0.0.0\nnameserver 224.0.0.251\n", "", ""},
		"no upstream":   {"search a\nnameserver 127.0.0.1\n", "# none\n", "search a\n"},
		"BOM and CRLFs": {"\ufeffnameserver 127.0.0.1\r\nnameserver 192.0.2.1\r\n", "", "nameserver 192.0.2.1\n"},
	} {
		dir := t.TempDir()
		conf, hasServer, err := hostResolvConf(write(t, dir, "host", tc.host, 0o644), dir+"/absent", write(t, dir, "upstream", tc.upstream, 0o644))
		if err != nil || string(conf) != tc.want || hasServer != strings.Contains(tc.want, "nameserver") {
			t.Errorf("%s: got %q, %v, %v; want %q", name, conf, hasServer, err, tc.want)
		}
	}
}

func TestWithUsers(t *testing.T) {
	const root, vcap = "root:x:0:0::/root:/bin/ash\n", "vcap:*:10000:10000::/home/vcap:/bin/sh\n"
	for name, tc := range map[string]struct{ passwd, want string }{
		"empty":      {"", "root:*:0:0:root:/root:/bin/sh\n" + vcap},
		"no newline": {strings.TrimSpace(root), root + vcap},
		"own vcap":   {"vcap:x:2000:20:App:/app:/bin/zsh\r\n\r\n" + root, "vcap:x:10000:10000:App:/home/vcap:/bin/zsh\n" + root},
		"id taken":   {root + "other:x:10000:1:::\nvcap\n", root + vcap + "other:x:10000:1:::\n"},
		"junk":       {"# comment\n" + root + "vcap:x:3\n:\n", "# comment\n" + root + vcap + ":\n"},
	} {
		if got := string(parseAccounts(tc.passwd).withUsers(10000, "/bin/sh").bytes()); got != tc.want {
			t.Errorf("%s:\n got %q\nwant %q", name, got, tc.want)
		}
	}
}

func TestDiskRangesSwapTwoIDs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		near := rapid.OneOf(rapid.Uint32Range(1, 4), rapid.Uint32Range(idmap.BlockSize-2, idmap.BlockSize+2), rapid.Uint32Range(1, 1<<17))
		ids, vcap := idmap.Map{UID: near.Draw(t, "uid"), Block: 1 << 30}, near.Draw(t, "vcap on disk")
		ranges := diskRanges(ids, vcap)
		for i, a := range ranges {
			overlaps := func(b syscall.SysProcIDMap) bool {
				return a.ContainerID < b.ContainerID+b.Size && b.ContainerID < a.ContainerID+a.Size ||
					a.HostID < b.HostID+b.Size && b.HostID < a.HostID+a.Size
			}
			if a.Size <= 0 || slices.ContainsFunc(ranges[:i], overlaps) {
				t.Fatalf("the kernel refuses %+v", ranges)
			}
		}
		for _, onDisk := range []uint32{0, vcap, ids.UID, near.Draw(t, "other")} {
			inside := onDisk
			switch onDisk {
			case vcap:
				inside = ids.UID
			case ids.UID:
				inside = vcap
			}
			mapped := slices.ContainsFunc(ranges, func(r syscall.SysProcIDMap) bool {
				offset := int(onDisk) - r.ContainerID
				return 0 <= offset && offset < r.Size && r.HostID+offset == int(ids.Host(inside))
			})
			if want := inside < idmap.BlockSize || inside == ids.UID; mapped != want {
				t.Fatalf("%d on disk should be %d inside: %+v", onDisk, inside, ranges)
			}
		}
	})
}

func TestSkeletonTakesOnlyWhatIsPublic(t *testing.T) {
	host := t.TempDir()
	write(t, host, "usr/bin/tool", "", 0o755)
	write(t, host, "sbin/tool", "", 0o755)
	check(t, os.Symlink("usr/bin", host+"/bin"))
	write(t, host, "etc/ssl/certs/ca.pem", "public", 0o644)
	write(t, host, "etc/java-17-openjdk/management/jmxremote.password", "secret", 0o644)
	write(t, host, "etc/maven/settings.xml", "secret", 0o644)
	write(t, host, "etc/ssl/certs/unreadable.pem", "secret", 0o600)
	write(t, host, "etc/ssl/certs/combined.pem", "secret -----BEGIN EC PRIVATE KEY-----", 0o644)
	write(t, host, "etc/ssl/certs/closed/inner.pem", "secret", 0o644)
	check(t, os.Chmod(host+"/etc/ssl/certs/closed", 0o750))
	check(t, os.Symlink(write(t, host, "etc/passwd", "secret", 0o644), host+"/etc/os-release"))

	files, programs, err := planSkeleton(host)
	check(t, err)
	if want := []string{host + "/usr", host + "/sbin"}; !slices.Equal(programs, want) {
		t.Errorf("the program directories are %q, want %q", programs, want)
	}
	for _, want := range []file{{"bin", os.ModeSymlink, "usr/bin"}, {"etc/ssl/certs/ca.pem", 0o644, "public"}} {
		if !slices.Contains(files, want) {
			t.Errorf("%v is missing", want)
		}
	}
	for _, f := range files {
		if strings.Contains(f.content, "secret") {
			t.Errorf("%s was carried over", f.path)
		}
	}
}

func TestSkeletonOutlivesItsServerButNotABoot(t *testing.T) {
	dir := t.TempDir()
	first, err := NewBuiltin(dir).skeleton()
	check(t, err)
	marker := write(t, first.dir, "marker", "", 0o644)
	write(t, dir, skeletonPrefix+"earlier-boot.0/file", "", 0o644)
	foreign := write(t, dir, "foreign", "", 0o644)

	second, err := NewBuiltin(dir).skeleton()
	check(t, err)
	if _, err := os.Stat(marker); err != nil || second.dir != first.dir {
		t.Errorf("the skeleton was made again in %s: %v", second.dir, err)
	}
	if left, _ := filepath.Glob(dir + "/*"); !slices.Equal(left, []string{foreign, first.dir}) {
		t.Errorf("the directory holds %q", left)
	}
}

func TestSkeletonFollowsTheHost(t *testing.T) {
	host := t.TempDir()
	write(t, host, "etc/ld.so.cache", "old", 0o644)
	write(t, host, "etc/alternatives/README", "", 0o644)
	builtin := &Builtin{host: host, dir: t.TempDir()}
	first, err := builtin.skeleton()
	check(t, err)
	last := first
	for _, name := range []string{"etc/ld.so.cache", "etc/alternatives/editor", "etc/java-21-openjdk/logging.properties", "etc/ssl/certs/new.pem"} {
		// Time stamps are coarse, so the change is repeated until one differs.
		for changed, deadline := false, time.Now().Add(time.Minute); !changed && time.Now().Before(deadline); {
			check(t, os.Remove(write(t, host, name, "", 0o644)))
			write(t, host, name, "installed", 0o644)
			next, err := builtin.skeleton()
			check(t, err)
			last, changed = next, next.version != last.version
		}
		if content, err := os.ReadFile(filepath.Join(last.dir, name)); string(content) != "installed" {
			t.Errorf("%s holds %q, %v", name, content, err)
		}
	}
	if again, err := builtin.skeleton(); again != last || err != nil {
		t.Errorf("an unchanged host got a new skeleton: %v", err)
	}
	if content, err := os.ReadFile(first.dir + "/etc/ld.so.cache"); string(content) != "old" {
		t.Errorf("the skeleton of running containers now holds %q, %v", content, err)
	}
}
