package integration_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// netPlace is a network namespace: a host, the outside or a container.
type netPlace interface{ Do(func() error) error }

// netContainer is a container in whose network namespace the test opens sockets.
type netContainer struct {
	*harness.Container
	t               *testing.T
	id, ip, gateway string
	pid             int
}

func netCreate(t *testing.T, h *harness.Host, request *proto.CreateRequest) netContainer {
	t.Helper()
	return netContainerOf(t, h, h.Create(request))
}

func netContainerOf(t *testing.T, h *harness.Host, c *harness.Container) netContainer {
	t.Helper()
	info := c.Info()
	found := netContainer{Container: c, t: t, id: filepath.Base(info.GetContainerPath()), ip: info.GetContainerIp(), gateway: info.GetHostIp()}
	for _, found.pid = range h.Procs() {
		if devices, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", found.pid)); strings.Contains(string(devices), found.device()) {
			return found
		}
	}
	t.Fatalf("no process has the interface %s", found.device())
	return found
}

func (c netContainer) hostDevice() string { return "w-" + c.id + "-0" }
func (c netContainer) device() string     { return "w-" + c.id + "-1" }

// Do calls f in the container's network namespace, with the test's privileges.
func (c netContainer) Do(f func() error) error {
	inside, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", c.pid))
	if err != nil {
		return err
	}
	defer inside.Close()
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	mustDo(c.t, err)
	defer home.Close()
	mustDo(c.t, unix.Setns(int(inside.Fd()), unix.CLONE_NEWNET))
	err = f()
	mustDo(c.t, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
	runtime.UnlockOSThread()
	return err
}

// mapPort requires a NetIn to succeed and returns its host port.
func (c netContainer) mapPort(protocol proto.PortMapping_Protocol, host, container uint32) uint32 {
	c.t.Helper()
	request := &proto.NetInRequest{Handle: &c.Handle, ContainerPort: &container, Protocol: &protocol}
	if host != 0 {
		request.HostPort = &host
	}
	reply, err := c.Client.NetIn(c.t.Context(), request)
	mustDo(c.t, err)
	return reply.GetHostPort()
}

// open requires a NetOut to succeed.
func (c netContainer) open(request *proto.NetOutRequest) {
	c.t.Helper()
	request.Handle = &c.Handle
	mustDo(c.t, c.Client.NetOut(c.t.Context(), request))
}

func netAt(ip string, port uint32) string { return fmt.Sprintf("%s:%d", ip, port) }

func netOnEachBackend(t *testing.T, test func(*testing.T, *harness.Host), options ...harness.Option) {
	for _, backend := range []harness.Backend{harness.NFT, harness.Legacy} {
		t.Run(string(backend), func(t *testing.T) {
			test(t, harness.Start(t, append([]harness.Option{harness.Iptables(backend)}, options...)...))
		})
	}
}

// netAcrossRestarts checks packets now, after a drain, while the server is
// dead, and once a new server has had to write every rule again.
func netAcrossRestarts(t *testing.T, h *harness.Host, check func()) {
	for _, stage := range []struct {
		name  string
		enter func()
	}{
		{"at first", func() {}},
		{"after a restart", func() { h.Restart() }},
		{"with the server dead", h.Kill},
		{"after a start without rules", func() { h.ReloadFirewall(); h.Start() }},
	} {
		t.Log(stage.name)
		stage.enter()
		check()
	}
}

// netServe answers each message to a TCP and a UDP port with "NAME sees IP",
// where IP is the sender's.
func netServe(t *testing.T, where netPlace, name, address string) {
	t.Helper()
	var stream net.Listener
	var datagrams net.PacketConn
	mustDo(t, where.Do(func() (err error) {
		if stream, err = net.Listen("tcp4", address); err == nil {
			datagrams, err = net.ListenPacket("udp4", address)
		}
		return err
	}))
	t.Cleanup(func() { _, _ = stream.Close(), datagrams.Close() })

	answer := func(from net.Addr) []byte {
		ip, _, _ := net.SplitHostPort(from.String())
		return []byte(name + " sees " + ip)
	}
	converse := func(conn net.Conn) {
		defer conn.Close()
		for _, err := conn.Read(make([]byte, 1)); err == nil; _, err = conn.Read(make([]byte, 1)) {
			_, _ = conn.Write(answer(conn.RemoteAddr()))
		}
	}
	go func() {
		for conn, err := stream.Accept(); err == nil; conn, err = stream.Accept() {
			go converse(conn)
		}
	}()
	go func() {
		buffer := make([]byte, 1)
		for _, from, err := datagrams.ReadFrom(buffer); err == nil; _, from, err = datagrams.ReadFrom(buffer) {
			_, _ = datagrams.WriteTo(answer(from), from)
		}
	}()
}

func netTryDial(from netPlace, network, address string) (conn net.Conn, err error) {
	err = from.Do(func() (err error) {
		conn, err = net.DialTimeout(network, address, harness.Patience())
		return err
	})
	return conn, err
}

// netDial opens a connection that lasts until the test ends.
func netDial(t *testing.T, from netPlace, network, address string) net.Conn {
	t.Helper()
	conn, err := netTryDial(from, network, address)
	mustDo(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// netAsk sends a message to netServe and returns its answer. A datagram is
// repeated, because the kernel limits the rate of ICMP errors.
func netAsk(conn net.Conn) (string, error) {
	wait := harness.Patience()
	if _, isUDP := conn.(*net.UDPConn); isUDP {
		wait = time.Second
	}
	buffer := make([]byte, 100)
	for range harness.Patience() / wait {
		if _, err := io.WriteString(conn, "?"); err != nil {
			return "", err
		}
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		if n, err := conn.Read(buffer); !errors.Is(err, os.ErrDeadlineExceeded) {
			return string(buffer[:n]), err
		}
	}
	return "", os.ErrDeadlineExceeded
}

// netRejected is the outcome of traffic that is refused, as opposed to dropped.
const netRejected = "rejected"

func netOutcome(answer string, err error) string {
	switch {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ECONNRESET):
		return netRejected
	case err != nil:
		return err.Error()
	}
	return answer
}

// netProbe returns the outcome of a message on a new connection.
func netProbe(from netPlace, network, address string) string {
	conn, err := netTryDial(from, network, address)
	if err != nil {
		return netOutcome("", err)
	}
	defer conn.Close()
	return netOutcome(netAsk(conn))
}

func netExpect(t *testing.T, from netPlace, network, address, want string) {
	t.Helper()
	if got := netProbe(from, network, address); got != want {
		t.Errorf("%s to %s: %s, want %s", network, address, got, want)
	}
}

func netExpectOn(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got := netOutcome(netAsk(conn)); got != want {
		t.Errorf("open %s connection to %s: %s, want %s", conn.RemoteAddr().Network(), conn.RemoteAddr(), got, want)
	}
}
