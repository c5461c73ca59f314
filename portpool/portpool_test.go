package portpool_test

import (
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/warden/warden/internal/testing/testhost"
	"github.com/warden/warden/portpool"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func drain(t *testing.T, p *portpool.Pool, protocol string, want ...uint16) {
	t.Helper()
	var got []uint16
	port, err := p.Take(protocol, 0)
	for ; err == nil; port, err = p.Take(protocol, 0) {
		got = append(got, port)
	}
	if !slices.Equal(got, want) || !errors.Is(err, portpool.ErrExhausted) {
		t.Fatalf("took %v and then %q, want %v and ErrExhausted", got, err, want)
	}
}

func TestReusesTheLongestFreePort(t *testing.T) {
	p := portpool.New(100, 4)
	p.Restore("tcp", 101)
	drain(t, p, "tcp", 102, 103, 100)
	p.Release("tcp", 103)
	p.Release("tcp", 101)
	drain(t, p, "udp", 103, 101)
}

func TestLeavesOutNumbersThatAreNotPorts(t *testing.T) {
	drain(t, portpool.New(0, 2), "tcp", 1)
	drain(t, portpool.New(65534, 10), "tcp", 65534, 65535)
	drain(t, portpool.New(70000, 10), "tcp")
}

func TestAvoidsPortsOfHostProcesses(t *testing.T) {
	stream, err := net.Listen("tcp", "127.0.0.1:201")
	if err != nil {
		t.Fatal(err)
	}
	datagrams, err := net.ListenPacket("udp", ":202")
	if err != nil {
		t.Fatal(err)
	}
	drain(t, portpool.New(200, 3), "udp", 200, 201)

	p := portpool.New(200, 3)
	if _, err := p.Take("tcp", 201); !errors.Is(err, portpool.ErrTaken) {
		t.Errorf("Take(201) = %v, want ErrTaken", err)
	}
	drain(t, p, "tcp", 200, 202)
	if err := errors.Join(stream.Close(), datagrams.Close()); err != nil {
		t.Fatal(err)
	}
	drain(t, p, "tcp", 201)
}

func TestHoldsAPortOncePerProtocol(t *testing.T) {
	p := portpool.New(300, 1)
	for _, port := range []uint16{300, 8080} {
		for _, protocol := range []string{"tcp", "udp"} {
			if got, err := p.Take(protocol, port); got != port || err != nil {
				t.Fatalf("Take(%s, %d) = %d, %v", protocol, port, got, err)
			}
			if _, err := p.Take(protocol, port); !errors.Is(err, portpool.ErrTaken) {
				t.Fatalf("second Take(%s, %d) = %v, want ErrTaken", protocol, port, err)
			}
		}
	}
	p.Release("tcp", 300)
	p.Release("tcp", 8080)
	drain(t, p, "tcp")
	p.Release("udp", 300)
	if p.Free() != 1 || p.Size() != 1 {
		t.Errorf("%d of %d free, want 1 of 1", p.Free(), p.Size())
	}
	drain(t, p, "tcp", 300)
}
