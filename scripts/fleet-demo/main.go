// Command fleet-demo runs an app on three hosts and keeps requests flowing to it
// through a rolling upgrade, a rollback, and the loss of the leader and of etcd.
// Then a host is lost, and its instances come back on the others.
// Everything runs in namespaces of its own. It needs root and etcd.
package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
)

// newFeature is what the "old release" lacks.
const newFeature = "pause"

type demo struct {
	*fleettest.Fleet
	t harness.TB
}

func main() {
	harness.Program(func(t harness.TB) {
		say("Three hosts and an etcd start. The hosts run a release that lacks %q.", newFeature)
		d := demo{fleettest.Start(t, fleettest.Options{Hosts: 3, Server: []harness.Option{fleettest.Without(newFeature), fleettest.ReplaceAfter(5)}}), t}
		fmt.Printf("$ export WARDEN_FLEET=%s WARDEN_TLS_DIR=%s\n", d.Etcd.URL, d.TLSDir)
		d.show(d.AppCommand("hello", 6)...)
		d.show("create", "scratch")
		d.show("fleet", "status")

		say("From now on, requests flow to all six instances.")
		traffic := d.StartTraffic()
		d.upgrade()
		d.faults()
		d.report(traffic)
		d.show("app", "stop", "hello")
		d.lostHost()
	})
}

func (d demo) upgrade() {
	say("Hosts a and b are upgraded. The new feature stays off, so they can go back.")
	d.Replace(0)
	d.Replace(1)
	d.show("fleet", "finalize")
	d.showRefusal("pause", "scratch")

	say("Host b is rolled back. Then b and c are upgraded.")
	d.Replace(1, newFeature)
	d.Replace(1)
	d.Replace(2)
	d.Await("the leader to notice", func(s fleettest.Status) bool { return slices.Contains(s.Features.Ready, newFeature) })
	d.show("fleet", "status")
	d.show("fleet", "finalize")
	d.show("pause", "scratch")
	d.show("resume", "scratch")

	say("Now the old release is refused.")
	c := d.Hosts[2]
	c.Drain()
	c.Configure(fleettest.Without(newFeature))
	err := c.TryStart()
	if err == nil {
		d.t.Fatalf("the old release joined")
	}
	fmt.Println(strings.TrimSpace(err.Error()))
	d.Replace(2)
}

func (d demo) faults() {
	leader := d.Status().Leader
	say("The server on host %s, the leader, is killed. Its lease takes 10 s to run out.", leader)
	i := int(leader[0] - 'a')
	d.Hosts[i].Kill()
	d.Await("a new leader", func(s fleettest.Status) bool { return s.Leader != "" && s.Leader != leader })
	d.show("fleet", "status")
	d.show("ps")
	d.Replace(i)

	say("Host %s is back, and etcd is killed.", leader)
	d.Etcd.Kill()
	d.showRefusal("ps")

	say("etcd is back.")
	d.Etcd.Restart()
	d.show("ps")
}

func (d demo) lostHost() {
	say("An app with a restart policy starts.")
	d.show(append(d.AppCommand("web", 3), "--restart", "always", "--port", "8080")...)

	say("Host c is cut off. Its lease takes 10 s to run out, and here fleet.replace_after is 5 s.")
	d.Hosts[2].Unplug()
	d.AwaitLayout("web", "a a b", "a b b")
	d.showRefusal("app", "list")
	for _, i := range d.Instances("web") {
		page, err := d.Outside.Get("http://" + i.Address)
		if err != nil {
			d.t.Fatalf("%s: %v", i.Handle, err)
		}
		fmt.Printf("%s answers: %s", i.Handle, page)
	}

	say("Host c is back, and the leader stops the instance that it still has.")
	d.Hosts[2].Plug()
	d.Await("the surplus to go", func(s fleettest.Status) bool {
		return s.Host("c").State == "up" && !slices.ContainsFunc(d.Instances("web"), func(i fleettest.Instance) bool { return i.Host == d.Hosts[2].IP })
	})
	d.show("app", "list")

	say("Host a is drained, while requests flow to port 8080 of whichever host takes them.")
	traffic := d.StartBalancedTraffic("8080")
	d.show("fleet", "drain", "a")
	d.report(traffic)
	d.show("app", "list")
	d.show("app", "stop", "web")
}

func (d demo) report(traffic *fleettest.Traffic) {
	answered, failures := traffic.Stop()
	say("%d requests were answered and %d failed.", answered, len(failures))
	if len(failures) > 0 {
		d.t.Fatalf("the first failure: %v", failures[0])
	}
}

func say(format string, args ...any) { fmt.Printf("\n# "+format+"\n", args...) }

func (d demo) show(args ...string)        { d.run(true, args) }
func (d demo) showRefusal(args ...string) { d.run(false, args) }

func (d demo) run(succeeds bool, args []string) {
	words := slices.Clone(args)
	for i, word := range words {
		if strings.Contains(word, " ") {
			words[i] = "'" + word + "'"
		}
	}
	fmt.Println("$ wardenctl", strings.Join(words, " "))
	result := d.Try(args...)
	fmt.Print(result.Stderr, result.Stdout)
	if succeeds != (result.Status == 0) {
		d.t.Fatalf("wardenctl ended with status %d", result.Status)
	}
}
