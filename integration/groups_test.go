//go:build !guest

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// groupMember makes a container that answers on port 7.
func groupMember(t *testing.T, h *harness.Host, handle string, groups ...string) netContainer {
	t.Helper()
	c := netCreate(t, h, &proto.CreateRequest{Handle: &handle, Groups: groups, NeverReap: new(true)})
	netServe(t, c, handle, ":7")
	return c
}

func TestGroupMembersFindOnlyEachOther(t *testing.T) {
	t.Parallel()
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		web, db, cache := groupMember(t, h, "web", "front", "Back"), groupMember(t, h, "DB", "back"), groupMember(t, h, "cache", "front")
		loner := groupMember(t, h, "loner")
		open := netDial(t, web, "tcp", db.ip+":7")
		netAcrossRestarts(t, h, func() {
			namesExpect(t, web, "db", db.ip)
			namesExpect(t, web, "Cache", cache.ip)
			namesExpect(t, db, "web", web.ip)
			namesExpect(t, db, "cache", namesNotFound)
			namesExpect(t, web, "loner", namesNotFound)
			netExpectOn(t, open, "DB sees "+web.ip)
			netExpect(t, db, "udp", web.ip+":7", "web sees "+db.ip)
			netExpect(t, db, "tcp", cache.ip+":7", netRejected)
			netExpect(t, web, "tcp", loner.ip+":7", netRejected)
			netExpect(t, loner, "tcp", web.ip+":7", netRejected)
			for _, port := range []string{":53", ":153"} {
				netExpect(t, loner, "tcp", loner.gateway+port, netRejected)
			}
			netExpect(t, db, "tcp", web.gateway+":153", netRejected)
		})
		if pids := namesResolvers(h); len(pids) != 1 {
			t.Errorf("the resolvers are %v, want one", pids)
		}
		h.Restart(without("groups"))
		if _, err := h.Client().Create(t.Context(), &proto.CreateRequest{}); err == nil || !strings.Contains(err.Error(), "groups") {
			t.Errorf("a server without the feature: %v", err)
		}
		namesExpect(t, web, "db", db.ip)
		h.Restart(without())
	}, onBusybox(t))
}

func TestGroups(t *testing.T) {
	t.Parallel()
	host := harness.New(t)
	startDnsmasq(t, host, harness.RemoteIP+" db.corp.test\n")
	host.Start()
	plain := host.Create(nil).Output("cat /etc/resolv.conf")
	if pids := namesResolvers(host); len(pids) > 0 || strings.Contains(host.Sh("ipset list -n"), "warden") {
		t.Errorf("a container without names has cost a resolver or a set: %v", pids)
	}
	web := groupMember(t, host, "web", "shop")

	t.Run("a member is made again", func(t *testing.T) {
		h := host.For(t)
		db := groupMember(t, h, "db", "shop")
		web.For(t).Output("getent hosts db | grep -q '^" + db.ip + " ' && busybox nslookup db. && getent hosts " + db.ip + " | grep -qw db")
		if ttl := namesAsk(t, web, "tcp", "db", dns.TypeA).Answer[0].Header().Ttl; ttl != 0 {
			t.Errorf("a member's address may be cached for %d s", ttl)
		}
		namesExpect(t, web, strings.TrimSpace(db.Output("hostname")), db.ip)
		flow := netDial(t, web, "udp", db.ip+":7")
		netExpectOn(t, flow, "db sees "+web.ip)
		db.Destroy()
		namesExpect(t, web, "db", namesNotFound)

		again := groupMember(t, h, "db", "shop")
		namesExpect(t, web, "db", again.ip)
		netExpect(t, web, "tcp", again.ip+":7", "db sees "+web.ip)

		harness.WaitFor(t, "the teardown", func() bool { return !strings.Contains(h.Sh("ipset list"), db.ip+"\n") })
		harness.Eventually(t, func() error {
			_, err := h.Client().Create(t.Context(), &proto.CreateRequest{Handle: new("next"), Network: &db.ip})
			return err
		})
		if got := h.Ctl("run", "next", "cat /etc/resolv.conf").Stdout; got != plain {
			t.Errorf("the next container at the address has %q, want %q", got, plain)
		}
		if got := h.Ctl("run", "next", "busybox nc -w 60 "+web.ip+" 7 </dev/null"); !strings.Contains(got.Stderr, "refused") {
			t.Errorf("the next container at the address: %v", got)
		}
		h.Ctl("spawn", "next", "busybox nc -ll -p 8 -e true")
		harness.WaitFor(t, "it to listen", func() bool { return netProbe(h, "tcp", db.ip+":8") != netRejected })
		netExpect(t, web, "tcp", db.ip+":8", netRejected)
		if flows := h.Sh("conntrack -L -p udp -d $1", db.ip); flows != "" {
			t.Errorf("the old member's flows are left: %s", flows)
		}
	})

	t.Run("an app resolves to its instances", func(t *testing.T) {
		h := host.For(t)
		appCtl(t, h, "start", "--name", "api", "--group", "shop", "--instances", "2", deaDirectory(t, "Procfile", "web: sleep 1000"), "--no-health-check")
		want := []string{namesLookup(web, "api-0"), namesLookup(web, "api-1")}
		if got := strings.Fields(namesLookup(web, "api")); len(got) != 2 || !slices.Contains(got, want[0]) || !slices.Contains(got, want[1]) {
			t.Errorf("api is at %q, want %q", got, want)
		}
		h.Ctl("stop", "api-0", "--kill")
		namesExpect(t, web, "api", want[1])
		namesExpect(t, web, "api-0", namesNotFound)
		h.Ctl("start", "api-0")
		namesExpect(t, web, "api-0", want[0])
		if info := h.Ctl("info", "api-1").Stdout; !strings.Contains(info, "groups[0] : shop\n") || !strings.Contains(info, "aliases[0] : api\n") {
			t.Errorf("Info has %s", info)
		}
	})

	t.Run("a kept member is found after a boot", func(t *testing.T) {
		h := host.For(t)
		kept := netCreate(t, h, &proto.CreateRequest{Handle: new("kept"), Groups: []string{"shop"}, Keep: new(true)})
		mustDo(t, syscall.Kill(kept.pid, syscall.SIGKILL))
		harness.WaitFor(t, "it to stop", func() bool { return kept.Info().GetState() == "stopped" })
		if result := h.Ctl("start", "kept"); result.Status != 0 {
			t.Fatal(result)
		}
		kept.Output("getent hosts web")
		namesExpect(t, web, "kept", kept.ip)
	})

	t.Run("the resolver has no privileges and is restarted", func(t *testing.T) {
		pid := namesResolvers(host)[0]
		status := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))(t))
		if !strings.Contains(status, "Uid:\t65534\t65534\t65534\t") || !strings.Contains(status, "CapPrm:\t0000000000000400") {
			t.Errorf("the resolver has %s", status)
		}
		mustDo(t, syscall.Kill(pid, syscall.SIGKILL))
		harness.WaitFor(t, "a new resolver", func() bool {
			return !slices.Contains(namesResolvers(host), pid) && namesLookup(web, "web") == web.ip
		})
	})

	t.Run("a greedy member hinders only itself", func(t *testing.T) {
		greedy := groupMember(t, host.For(t), "greedy", "shop")
		query := must(new(dns.Msg).SetQuestion("web.", dns.TypeA).Pack())(t)
		flood := netDial(t, greedy, "udp", greedy.gateway+":53")
		for range 64 {
			netDial(t, greedy, "tcp", greedy.gateway+":53")
		}
		for range 10 {
			for range 1000 {
				_, _ = flood.Write(query)
			}
			for _, network := range []string{"udp", "tcp"} {
				if reply := namesAsk(t, web, network, "greedy", dns.TypeA); len(reply.Answer) != 1 {
					t.Fatal(reply)
				}
			}
		}
	})

	t.Run("bad names", func(t *testing.T) {
		var many []string
		for n := range 17 {
			many = append(many, fmt.Sprint("g", n))
		}
		for cause, request := range map[string]*proto.CreateRequest{
			`group "a b" holds ' '`:         {Groups: []string{"a b"}},
			`handle "a/b" holds '/'`:        {Groups: []string{"shop"}, Handle: new("a/b")},
			`alias "1.2.3.4" is an address`: {Groups: []string{"shop"}, Aliases: []string{"1.2.3.4"}},
			"an alias needs a group":        {Aliases: []string{"a"}},
			"a container can have 16":       {Groups: many},
		} {
			if _, err := host.Client().Create(t.Context(), request); !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), cause) {
				t.Errorf("%v, want %s", err, cause)
			}
		}
	})

	mustDo(t, host.DestroyAll())
	harness.WaitFor(t, "the resolver to end", func() bool { return len(namesResolvers(host)) == 0 })
	harness.WaitFor(t, "the sets to go", func() bool { return host.Sh("ipset list -n") == "" })
}

func TestLookupsGoOnWhileTheResolverIsReplaced(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	var members []netContainer
	for n := range 8 {
		members = append(members, netCreate(t, h, &proto.CreateRequest{Handle: new(fmt.Sprint("m", n)), Groups: []string{"shop"}, NeverReap: new(true)}))
	}
	first, last := members[0], members[len(members)-1]
	ctx, stop := context.WithCancel(t.Context())
	var askers errgroup.Group
	for range 4 {
		askers.Go(func() error {
			// Each query has a port of its own, so that both resolvers get some.
			for ctx.Err() == nil {
				conn, err := netTryDial(first, "udp", first.gateway+":53")
				if err != nil {
					return err
				}
				query := new(dns.Msg).SetQuestion(last.Handle+".", dns.TypeA)
				reply, _, err := (&dns.Client{Timeout: 100 * time.Millisecond}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
				_ = conn.Close()
				// A query that the old resolver had not read is lost, and clients repeat it.
				if !errors.Is(err, os.ErrDeadlineExceeded) && (err != nil || len(reply.Answer) != 1) {
					return errors.Join(fmt.Errorf("the answer is %v", reply), err)
				}
			}
			return nil
		})
	}
	for range 3 {
		old := namesResolvers(h)
		h.Restart()
		if pids := namesResolvers(h); len(pids) != 1 || slices.Contains(old, pids[0]) {
			t.Errorf("the resolvers were %v and are %v", old, pids)
		}
	}
	stop()
	mustDo(t, askers.Wait())
	namesExpect(t, first, last.Handle, last.ip)
}

func TestLaunchedMembersFindRedisFromTheirFirstInstruction(t *testing.T) {
	t.Parallel()
	h := harness.Start(t)
	launch := func(args ...string) string {
		return hostsCtl(t, h, append([]string{"launch", "--group", "shop", "--rootfs", harness.ServiceImage(t, "redis")}, args...)...)
	}
	await := func(want string, command ...string) {
		t.Helper()
		harness.WaitFor(t, want, func() bool {
			return h.Ctl(append([]string{"exec", "cache", "--", "redis-cli"}, command...)...).Stdout == want+"\n"
		})
	}
	launch("cache", "--restart", "always")
	await("PONG", "ping")
	launch("counter", "--", "sh", "-c", "redis-cli -h cache incr starts; exec sleep 1000")
	await("1", "get", "starts")
	hostsCtl(t, h, "stop", "counter", "--kill")
	hostsCtl(t, h, "start", "counter")
	await("2", "get", "starts")

	h.Reboot()
	h.Start()
	await("PONG", "ping")
	if got := launch("--rm", "--attach", "--", "redis-cli", "-h", "cache", "ping"); got != "PONG\n" {
		t.Errorf("after a reboot Redis says %q", got)
	}
}

func TestOwnersHaveGroupsOfTheirOwn(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t), harness.Restricted())
	join := func(uid uint32, handle string) *proto.InfoResponse {
		c := h.ClientAs(uid)
		must(c.Create(t.Context(), &proto.CreateRequest{Handle: &handle, Groups: []string{"Shop"}}))(t)
		return must(c.Info(t.Context(), handle))(t)
	}
	_, db, _ := join(alice, "web"), join(alice, "db"), join(bob, "web")
	if !slices.Equal(db.GetGroups(), []string{"shop"}) {
		t.Errorf("its owner sees the groups %q", db.GetGroups())
	}
	outsider := groupMember(t, h, "outsider", "shop")
	namesExpect(t, outsider, "db", namesNotFound)
	hostsCtl(t, h, "run", fmt.Sprint("web@uid", alice), "nslookup db. | grep -qw "+db.GetContainerIp())
	hostsCtl(t, h, "run", fmt.Sprint("web@uid", bob), "! nslookup db.")
	hostsCtl(t, h, "spawn", fmt.Sprint("db@uid", alice), "nc -ll -p 7 -e echo hello")
	connect := "nc " + db.GetContainerIp() + " 7 </dev/null"
	harness.WaitFor(t, "db to answer", func() bool { return h.Ctl("run", fmt.Sprint("web@uid", alice), connect).Stdout == "hello\n" })
	hostsCtl(t, h, "run", fmt.Sprint("web@uid", bob), "! "+connect)
}

func TestKeptMembersMeetAfterAReboot(t *testing.T) {
	t.Parallel()
	h := harness.New(t, onBusybox(t))
	startDnsmasq(t, h, harness.RemoteIP+" pkg.test\n")
	netServe(t, h.Outside, "outside", ":80")
	h.Start()
	hostsCtl(t, h, "create", "web", "--keep", "--group", "shop", "--allow-host", "pkg.test:80")
	hostsCtl(t, h, "create", "db", "--keep", "--group", "shop", "--alias", "store")
	hostsCtl(t, h, "create", "volatile", "--group", "shop")
	h.Reboot()
	h.Start()
	hostsCtl(t, h, "spawn", "db", "nc -ll -p 7 -e echo hello")
	harness.WaitFor(t, "db to answer", func() bool { return h.Ctl("run", "web", "nc store 7 </dev/null").Stdout == "hello\n" })
	hostsCtl(t, h, "run", "web", "nc pkg.test 80 </dev/null && nslookup db. && ! nslookup volatile.")
}

func TestFleetPlacesAGroupTogether(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 2})
	var creates errgroup.Group
	for n := range 4 {
		cmd := f.Outside.Command(harness.Binary("wardenctl"), "--fleet", f.Etcd.URL, "--tls-dir", f.TLSDir, "create", fmt.Sprint("m", n), "--group", "Shop")
		creates.Go(cmd.Run)
	}
	mustDo(t, creates.Wait())
	fleetWantLoad(t, f, "a:4 b:0")
	f.Ctl("run", "m0", "getent hosts m3")

	// A group that was made on a host's own socket counts too.
	f.Hosts[1].Create(&proto.CreateRequest{Handle: new("local"), Groups: []string{"lab"}})
	fleetAwaitLoad(t, f, "a:4 b:1")
	fleetRefuses(t, f.Try("create", "--group", "lab", "--group", "shop"), `group "lab" is on host "b" and group "shop" on host "a"`)
	f.Ctl("fleet", "cordon", "a")
	fleetRefuses(t, f.Try("create", "--group", "shop"), `group "shop" is on host "a", which is cordoned`)
	fleetRefuses(t, f.Try("create", "--group", "a/b"), `group "a/b" holds '/'`)

	mustDo(t, f.Hosts[0].DestroyAll())
	fleetAwaitLoad(t, f, "a:0 b:1")
	f.Ctl("create", "moved", "--group", "shop")
	fleetWantLoad(t, f, "a:0 b:2")

	f.Ctl("fleet", "uncordon", "a")
	f.Hosts[1].Drain()
	fleetRefuses(t, f.Try("create", "--group", "shop"), `group "shop" is on host "b", which is down`)
	f.Ctl("fleet", "remove", "b")
	f.Ctl("create", "--group", "shop")
}
