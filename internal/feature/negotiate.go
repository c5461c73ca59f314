package feature

import (
	"fmt"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/proto"
)

// An Offer is what one side of a connection speaks and what it cannot do without.
type Offer struct {
	Supported, Required compat.Features
}

// A Peer is a kind of program at the other end of a connection.
type Peer string

// The kinds of peer.
const (
	Client Peer = "the client"
	Server Peer = "the server"
	Init   Peer = "the container's warden-init"
)

// Policy returns what a program with the given features offers to a kind of peer.
func Policy(supported compat.Features, peer Peer) Offer {
	if peer == Init {
		supported = supported.Intersect(InInit())
	}
	return Offer{Supported: supported, Required: Legacy()}
}

// Negotiate returns the features that both sides speak, or an error that names
// what one side requires and the other lacks.
func Negotiate(us Peer, ours Offer, them Peer, theirs Offer) (compat.Features, error) {
	if missing := theirs.Required.Minus(ours.Supported); len(missing) > 0 {
		return nil, Unsupported(missing, fmt.Sprintf("%s requires it and %s lacks it", them, us))
	}
	if missing := ours.Required.Minus(theirs.Supported); len(missing) > 0 {
		return nil, Unsupported(missing, fmt.Sprintf("%s requires it and %s lacks it", us, them))
	}
	return ours.Supported.Intersect(theirs.Supported), nil
}

// ToWire returns features as messages, in order of id.
func ToWire(features compat.Features) []*proto.Feature {
	var list []*proto.Feature
	for _, id := range features.IDs() {
		list = append(list, &proto.Feature{Id: new(uint32(id)), Name: new(features[id])})
	}
	return list
}

// FromWire is the inverse of [ToWire]. It does not validate.
func FromWire(list []*proto.Feature) compat.Features {
	features := compat.Features{}
	for _, f := range list {
		features[compat.ID(f.GetId())] = f.GetName()
	}
	return features
}
