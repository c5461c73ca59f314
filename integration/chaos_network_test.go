package integration_test

import (
	"fmt"
	"maps"
	"slices"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// All clients share these groups. The witness is in the first.
var chaosGroups = []string{"red", "green", "blue"}

func (c *chaosClient) netIn(m *chaosModel) error {
	port, protocol := uint32(m.next()), proto.PortMapping_Protocol(c.random.IntN(2))
	name := fmt.Sprintf("map %s %d", protocol, port)
	after := m.with(chaosFacts{name: chaosAnything})
	reply, err := c.send(m, &proto.NetInRequest{Handle: &m.handle, ContainerPort: &port, Protocol: &protocol}, after)
	if err == nil {
		after[name] = fmt.Sprint(reply.(*proto.NetInResponse).GetHostPort())
	}
	return err
}

func (c *chaosClient) netInRemove(m *chaosModel) error {
	for _, name := range slices.Sorted(maps.Keys(m.facts())) {
		var protocol string
		var inside, outside uint32
		if _, err := fmt.Sscanf(name+" "+m.facts()[name], "map %s %d %d", &protocol, &inside, &outside); err == nil {
			request := &proto.NetInRemoveRequest{
				Handle: &m.handle, HostPort: &outside,
				Protocol: new(proto.PortMapping_Protocol(proto.PortMapping_Protocol_value[protocol])),
			}
			return c.change(m, request, chaosFacts{name: ""})
		}
	}
	return c.netIn(m)
}

// netOut opens a port of a remote host, or of another container, with which the rule must end.
func (c *chaosClient) netOut(m *chaosModel) error {
	port, network := uint32(m.next()), harness.RemoteIP
	name := fmt.Sprint("egress ", port)
	if peer := c.peerOf(m); peer != nil && peer.facts()["remove"] == "" {
		network, m.peers[name] = peer.facts()["address"], peer.handle
	}
	return c.change(m, &proto.NetOutRequest{Handle: &m.handle, Network: &network, Port: &port}, chaosFacts{name: network})
}

func (c *chaosClient) netOutRemove(m *chaosModel) error {
	for _, name := range slices.Sorted(maps.Keys(m.facts())) {
		var port uint32
		if _, err := fmt.Sscanf(name, "egress %d", &port); err == nil {
			return c.change(m, &proto.NetOutRemoveRequest{Handle: &m.handle, Network: new(m.facts()[name]), Port: &port}, chaosFacts{name: ""})
		}
	}
	return c.label(m)
}

// peerOf returns another of the client's containers whose address and state are known, or nil.
func (c *chaosClient) peerOf(m *chaosModel) *chaosModel {
	if peer := chaosPick(c, c.containers); peer != m && peer.settled() && peer.facts()["address"] != chaosAnything {
		return peer
	}
	return nil
}

// resolve looks up the witness and a peer, which only members of their groups may find.
func (c *chaosClient) resolve(m *chaosModel) error {
	group := m.facts()["group"]
	if group == "" {
		return c.label(m)
	}
	script, want := "getent hosts "+chaosWitness+" || true", ""
	if group == chaosGroups[0] {
		script, want = fmt.Sprintf(`exec 3<>/dev/tcp/%s/%d; printf 'GET / HTTP/1.0\r\n\r\n' >&3; tail -c 5 <&3`, chaosWitness, chaosWitnessPort), "alive"
	}
	if peer := c.peerOf(m); peer != nil {
		if peer.facts()["group"] == group && peer.facts()["state"] != "stopped" {
			script += fmt.Sprintf("; set -- $(getent hosts %s); printf $1", peer.handle)
			want += peer.facts()["address"]
		} else {
			// A container that stopped by itself keeps its name until its processes are gone.
			script += fmt.Sprintf("; while getent hosts %s >/dev/null; do sleep 0.02; done", peer.handle)
		}
	}
	return c.expect(m, script, want)
}
