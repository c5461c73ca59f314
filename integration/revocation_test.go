//go:build !guest

package integration_test

import (
	"os"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestARuleEndsWithTheContainerThatItNames(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreateWith(t, h, "c", "")
		netCtl(t, h, "net_out c --network "+harness.RemoteIP)
		home := c.Info().GetContainerPath()
		for name, end := range map[string]func(netContainer){
			"destroyed": netContainer.Destroy,
			"destroyed just before a crash": func(db netContainer) {
				undo := h.Shim("iptables-restore", "exit 1")
				db.Destroy()
				h.Kill()
				undo()
				h.Start()
			},
			"destroyed during a crash, with another during recovery": func(db netContainer) {
				dir := db.Info().GetContainerPath()
				h.Kill()
				mustDo(t, os.Remove(dir+"/snapshot.json")) // as a Destroy begins
				undo := h.Shim("iptables-restore", `[ "$1" = --version ] && exec $REAL --version; exit 1`)
				mustFail(t, h.TryStart(), "iptables")
				undo()
				if record := must(os.ReadFile(home + "/snapshot.json"))(t); strings.Contains(string(record), db.ip) {
					t.Errorf("the record still names %s: %s", db.ip, record)
				}
				h.Start()
			},
		} {
			t.Log(name)
			db := netCreate(t, h, nil)
			netServe(t, db, "db", ":80")
			netCtl(t, h, "net_out c --protocol ALL --network "+db.ip)
			flow := netDial(t, c, "udp", netAt(db.ip, 80))
			netExpectOn(t, flow, "db sees "+c.ip)
			end(db)
			netExpectRules(t, c, "TCP "+harness.RemoteIP)

			heir := netCreate(t, h, &proto.CreateRequest{Network: &db.ip})
			netServe(t, heir, "heir", ":80")
			netExpectOn(t, flow, netRejected)
			h.Restart()
			netExpect(t, c, "tcp", netAt(heir.ip, 80), netRejected)
			netCtl(t, h, "net_out c --network "+heir.ip)
			netExpect(t, c, "tcp", netAt(heir.ip, 80), "heir sees "+c.ip)
			heir.Destroy()
		}

		db := netCreate(t, h, nil)
		netCtl(t, h, "net_out c --deny "+db.ip)
		db.Destroy()
		netExpectRules(t, c, "TCP "+harness.RemoteIP, "ALL deny "+db.ip)
	})
}
