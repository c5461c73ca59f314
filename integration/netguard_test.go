package integration_test

import (
	"encoding/binary"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
)

// netDatagram returns an IPv4 packet that carries text to UDP port 9.
func netDatagram(from, to, text string) []byte {
	const ipHeader, udpHeader = 20, 8
	packet := slices.Concat(
		[]byte{0x45, 0, 0, byte(ipHeader + udpHeader + len(text)), 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0},
		net.ParseIP(from).To4(), net.ParseIP(to).To4(),
		[]byte{0, 9, 0, 9, 0, byte(udpHeader + len(text)), 0, 0}, []byte(text))
	var sum uint32
	for word := range slices.Chunk(packet[:ipHeader], 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(packet[10:], ^uint16(sum%0xffff))
	return packet
}

// send puts a packet on the container's link. No job has the privilege to, so
// this tries the guard that stands behind the missing capabilities.
func (c netContainer) send(h *harness.Host, etherType uint16, packet []byte) {
	c.t.Helper()
	to := unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType)), Halen: 6}
	mustDo(c.t, h.Do(func() error {
		hostEnd, err := net.InterfaceByName(c.hostDevice())
		if err == nil {
			copy(to.Addr[:], hostEnd.HardwareAddr)
		}
		return err
	}))
	mustDo(c.t, c.Do(func() error {
		end, err := net.InterfaceByName(c.device())
		if err != nil {
			return err
		}
		to.Ifindex = end.Index
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Sendto(fd, packet, 0, &to)
	}))
}

func TestGuardHoldsWithoutAnyFirewall(t *testing.T) {
	h := harness.Start(t, netFailOpen, harness.Set("network.allow_host_access", true))
	c, other := netCreate(t, h, nil), netCreate(t, h, nil)
	h.Sh("for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 > $f; done")
	service := h.ListenPacket("udp4", ":9")
	receivedIPv6 := regexp.MustCompile(`Ip6InReceives\s+(\d+)`)

	// A last packet that is allowed shows that the others have had their chance.
	arrivals := func() (got []string) {
		c.send(h, unix.ETH_P_IP, netDatagram(other.ip, c.gateway, "spoofed"))
		c.send(h, unix.ETH_P_IP, netDatagram(c.ip, "127.0.0.1", "loopback"))
		c.send(h, unix.ETH_P_IPV6, append([]byte{0x60}, make([]byte, 39)...))
		c.send(h, unix.ETH_P_IP, netDatagram(c.ip, c.gateway, "last"))
		mustDo(t, service.SetReadDeadline(time.Now().Add(harness.Patience())))
		for buffer := make([]byte, 100); !slices.Contains(got, "last"); {
			n, _, err := service.ReadFrom(buffer)
			mustDo(t, err)
			got = append(got, string(buffer[:n]))
		}
		if receivedIPv6.FindStringSubmatch(h.Sh("cat /proc/net/dev_snmp6/$1", c.hostDevice()))[1] != "0" {
			got = append(got, "IPv6")
		}
		return got
	}
	expect := func(want ...string) {
		t.Helper()
		if got := arrivals(); !slices.Equal(got, want) {
			t.Errorf("the host received %q, want %q", got, want)
		}
	}
	netAcrossRestarts(t, h, func() { expect("last") })

	h.Kill()
	h.ReloadFirewall()
	expect("last")
	h.Sh("tc qdisc del dev $1 ingress", c.hostDevice()) // nothing but the guard stopped them
	expect("spoofed", "loopback", "last", "IPv6")
	h.Start()
}

func TestPrivilegedJobCannotChangeItsNetwork(t *testing.T) {
	h := harness.Start(t, harness.Set("network.allow_host_access", true))
	c := netCreate(t, h, nil)
	_, err := c.Client.LimitBandwidth(t.Context(), c.Handle, 1<<20, 1<<20)
	mustDo(t, err)
	for _, script := range []string{
		"ip address add 10.254.0.77/32 dev " + c.device(),
		"ip route add 127.0.0.1 via " + c.gateway,
		"ip link set " + c.device() + " mtu 9000",
		"tc qdisc del dev " + c.device() + " root",
		"echo 0 > /proc/sys/net/ipv6/conf/" + c.device() + "/disable_ipv6",
	} {
		if r := c.RunAsRoot(script); !regexp.MustCompile("not permitted|Permission denied|Read-only").MatchString(r.Stderr) {
			t.Errorf("%s: %v", script, r)
		}
	}

	if addresses := c.Output("cat /proc/net/if_inet6") + h.Sh("cat /proc/net/if_inet6"); strings.Contains(addresses, c.id) {
		t.Errorf("the link has IPv6 addresses:\n%s", addresses)
	}

	netServe(t, h, "host", "127.0.0.1:80")
	netExpect(t, c, "tcp", "127.0.0.1:80", netRejected)
	netExpect(t, c, "tcp", netAt(c.gateway, 80), netRejected)
}
