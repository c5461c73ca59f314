package server

import (
	"fmt"
	"maps"
	"slices"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/version"
	"github.com/warden/warden/proto"
)

const maxSoftware = 256

// DoHello agrees on features with the client, or closes the connection.
func (h hooks) DoHello(req *proto.HelloRequest, res *proto.HelloResponse) error {
	if h.peer.served > 0 {
		return fault.Invalid.Errorf("a Hello must be the first request of its connection")
	}
	ours := feature.Policy(h.server.config.Server.Features, feature.Client)
	theirs := feature.Offer{Supported: feature.FromWire(req.GetSupported()), Required: feature.FromWire(req.GetRequired())}
	_, err := feature.Negotiate(feature.Server, ours, feature.Client, theirs)
	if invalid := theirs.Supported.Union(theirs.Required).Validate(); invalid != nil {
		err = fault.Invalid.Errorf("invalid Hello: %w", invalid)
	}
	// A refused client's features count too, because they decide if the refusal has a code.
	h.peer.greeting.Store(&greeting{features: h.server.sharedFeatures(req), software: fmt.Sprintf("%.*s", maxSoftware, req.GetSoftware())})
	if err != nil {
		h.peer.last.Store(true)
		return err
	}
	res.Supported, res.Required = feature.ToWire(ours.Supported), feature.ToWire(ours.Required)
	res.Software = new("wardend " + version.String())
	return nil
}

// sharedFeatures returns the features that both the server and a Hello support.
func (s *Server) sharedFeatures(hello *proto.HelloRequest) compat.Features {
	return s.config.Server.Features.Intersect(feature.FromWire(hello.GetSupported()))
}

// DoFeatures reports the features of the server, its depot, its clients and its containers.
func (h hooks) DoFeatures(_ *proto.FeaturesRequest, res *proto.FeaturesResponse) error {
	supported, used := h.server.config.Server.Features, h.server.host.DepotFeatures()
	res.Supported, res.Disabled = feature.ToWire(supported), feature.ToWire(feature.All().Minus(supported))
	res.Depot = &proto.FeaturesResponse_Depot{
		Compat: feature.ToWire(used.Compat), RoCompat: feature.ToWire(used.ROCompat), Incompat: feature.ToWire(used.Incompat),
	}
	res.ReadOnly = new(h.server.host.ReadOnly() != nil)

	clients, containers := peerGroups{}, peerGroups{}
	for _, g := range h.server.registry.greetings() {
		clients.count(g.features, g.software)
	}
	for _, c := range h.server.registry.containers() {
		containers.count(c.InitFeatures(), c.Handle())
	}
	res.Clients, res.Containers = clients.sorted(), containers.sorted()
	return nil
}

// peerGroups counts peers by the set of features that they speak.
type peerGroups map[string]*proto.FeaturesResponse_Peers

func (g peerGroups) count(features compat.Features, name string) {
	key := fmt.Sprint(features.IDs())
	if g[key] == nil {
		g[key] = &proto.FeaturesResponse_Peers{Features: feature.ToWire(features), Count: new(uint32)}
	}
	*g[key].Count++
	if name != "" {
		g[key].Names = append(g[key].Names, name)
	}
}

func (g peerGroups) sorted() []*proto.FeaturesResponse_Peers {
	var groups []*proto.FeaturesResponse_Peers
	for _, key := range slices.Sorted(maps.Keys(g)) {
		slices.Sort(g[key].Names)
		g[key].Names = slices.Compact(g[key].Names)
		groups = append(groups, g[key])
	}
	return groups
}
