package integration_test

import (
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestSurroundingsAreThoseOfOtherRuntimes(t *testing.T) {
	h, tree := harness.Start(t), harness.NewBusybox(t)
	rootfsWrite(t, tree, "etc/mtab", "stale\n")
	c := h.Create(&proto.CreateRequest{Rootfs: &tree})
	rootfsExpect(t, c.Run(`echo page >index.html; httpd -p 80 >/dev/null 2>&1 && wget -qO- http://$(hostname)/`), "page")
	rootfsExpect(t, c.Run(`touch /dev/mqueue/queue && cut -d: -f1 /dev/mqueue/queue`), "QSIZE")
	rootfsExpect(t, c.Run(`grep -c ' /dev/shm ' /etc/mtab; stat -c %a /run /tmp /dev/shm; umask`), "1\n755\n1777\n1777\n0022")
}

func TestSurroundingsMountsNest(t *testing.T) {
	h := harness.New(t)
	outer, inner, setting := harness.TempDir(t), harness.TempDir(t), rootfsWrite(t, harness.TempDir(t), "setting", "on ")
	rootfsWrite(t, outer, "file", "outer ")
	rootfsWrite(t, inner, "file", "inner ")
	h.Sh(`chmod 777 "$2"; cd "$1"; mkdir disk; mount -t tmpfs tmpfs disk; echo submount >disk/file`, outer, inner)
	h.Start()
	c := h.Create(&proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{
		rootfsBind(setting, "/data/deep/sub/conf/setting", proto.CreateRequest_BindMount_RO),
		rootfsBind(inner, "/data/deep/sub", proto.CreateRequest_BindMount_RW),
		rootfsBind(outer, "/data", proto.CreateRequest_BindMount_RO),
	}})
	rootfsExpect(t, c.Run(`cd /data; cat file deep/sub/file deep/sub/conf/setting disk/file; touch deep/sub/new`), "outer inner on submount")
	if got := c.Run(`touch /data/disk/new`); !strings.Contains(got.Stderr, "Read-only file system") {
		t.Errorf("a write to a submount of a read-only mount: %v", got)
	}
}

func TestSurroundingsWarnOfNoNameServer(t *testing.T) {
	h := harness.Start(t, harness.Set("network.dns_servers", []string{"127.0.0.1"}))
	h.Create(nil)
	rootfsExpect(t, h.Create(nil).Run(`grep -c ^nameserver /etc/resolv.conf; grep -o network.dns_servers /etc/resolv.conf`), "0\nnetwork.dns_servers")
	if n := strings.Count(h.Log(), "containers have no name server"); n != 1 {
		t.Errorf("the log has %d warnings, want 1", n)
	}
	ctlSays(t, h, "w doctor --config "+h.ConfigFile()+" | grep -A1 ' dns '", `warn +dns +containers get no name server.*fix: set network.dns_servers.*`)
	h.Configure(harness.Set("network.dns_servers", []string{"127.0.0.1", harness.OutsideIP}))
	ctlSays(t, h, "w doctor --config "+h.ConfigFile()+" | grep ' dns '", `ok +dns +containers ask `+harness.OutsideIP+`\n`)
}

func TestSurroundingsFollowTheHostsPackages(t *testing.T) {
	h, alternatives := harness.New(t), harness.TempDir(t)
	h.Sh(`mount --bind "$1" /etc/alternatives`, alternatives)
	h.Start()
	// The server builds a warm container for the next Create.
	old := h.Create(nil)
	harness.WaitFor(t, "a warm container", func() bool { return len(strings.Fields(h.Sh(`ls "$1"`, h.Depot))) > 1 })
	h.Sh(`ln -s /usr/bin/echo /etc/alternatives/greet`)
	rootfsExpect(t, h.Create(nil).Run(`/etc/alternatives/greet hello`), "hello")
	rootfsExpect(t, old.Run(`ls /etc/alternatives`), "")
}
