package network

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func TestGuard(t *testing.T) {
	const own = "10.254.0.2"
	frame := func(kind uint16, version byte, addresses map[int]string) []byte {
		b := make([]byte, 60)
		binary.BigEndian.PutUint16(b[etherType:], kind)
		b[ipVersion] = version
		for offset, a := range addresses {
			copy(b[offset:], netip.MustParseAddr(a).AsSlice())
		}
		return b
	}
	packet := func(kind uint16, version byte, from, to string) []byte {
		return frame(kind, version, map[int]string{ipSource: from, ipDestination: to})
	}
	vm, err := bpf.NewVM(guard(netip.MustParseAddr(own)))
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		frame []byte
		want  netlink.TcAct
	}{
		"own source":    {packet(unix.ETH_P_IP, 0x45, own, "192.0.2.1"), netlink.TC_ACT_OK},
		"own ARP":       {frame(unix.ETH_P_ARP, 0, map[int]string{arpSender: own}), netlink.TC_ACT_OK},
		"other source":  {packet(unix.ETH_P_IP, 0x45, "10.254.0.6", "192.0.2.1"), netlink.TC_ACT_SHOT},
		"other ARP":     {frame(unix.ETH_P_ARP, 0, map[int]string{arpSender: "10.254.0.6"}), netlink.TC_ACT_SHOT},
		"to loopback":   {packet(unix.ETH_P_IP, 0x45, own, "127.8.9.1"), netlink.TC_ACT_SHOT},
		"IP options":    {packet(unix.ETH_P_IP, 0x47, own, "192.0.2.1"), netlink.TC_ACT_SHOT},
		"IPv6":          {packet(unix.ETH_P_IPV6, 0x45, own, "192.0.2.1"), netlink.TC_ACT_SHOT},
		"VLAN":          {packet(unix.ETH_P_8021Q, 0x45, own, "192.0.2.1"), netlink.TC_ACT_SHOT},
		"cut-off frame": {packet(unix.ETH_P_IP, 0x45, own, "192.0.2.1")[:ipDestination], netlink.TC_ACT_SHOT},
	} {
		if got, err := vm.Run(test.frame); err != nil || got != int(test.want) {
			t.Errorf("%s: verdict %d (%v), want %d", name, got, err, test.want)
		}
	}
}
