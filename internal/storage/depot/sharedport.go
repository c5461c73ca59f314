package depot

import "github.com/warden/warden/netin"

// A SharedPort is a container's membership of a TCP port of the host.
type SharedPort struct {
	// Name is the same for all members.
	Name      Text   `json:"name"`
	Host      uint16 `json:"host"`
	Container uint16 `json:"container"`
	// Open means that it gets new connections whenever it is fit to.
	Open bool `json:"open,omitzero"`
}

// Mapping returns the mapping that the port would be if it had no other member.
func (p SharedPort) Mapping() netin.Mapping {
	return netin.Mapping{Protocol: netin.TCP, Host: p.Host, Container: p.Container}
}
