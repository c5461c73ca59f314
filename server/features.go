package server

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/version"
	"github.com/warden/warden/proto"
)

const maxSoftware = 256

// DoHello agrees on features with the client, or closes the connection.
func (h hooks) DoHello(req *proto.HelloRequest, res *proto.HelloResponse) error {
	if h.peer.served > 0 {
		return errors.New("a Hello must be the first request of its connection")
	}
	ours := feature.Policy(h.server.config.Server.Features, feature.Client)
	theirs := feature.Offer{Supported: feature.FromWire(req.GetSupported()), Required: feature.FromWire(req.GetRequired())}
	common, err := feature.Negotiate(feature.Server, ours, feature.Client, theirs)
	if invalid := theirs.Supported.Union(theirs.Required).Validate(); invalid != nil {
		err = fmt.Errorf("invalid Hello: %w", invalid)
	}
	if err != nil {
		h.peer.last.Store(true)
		return err
	}
	software := req.GetSoftware()
	h.peer.greeting.Store(&greeting{features: common, software: fmt.Sprintf("%.*s", maxSoftware, software)})
	res.Supported, res.Required = feature.ToWire(ours.Supported), feature.ToWire(ours.Required)
	res.Software = new("wardend " + version.String())
	return nil
}

// DoFeatures reports who speaks what.
func (h hooks) DoFeatures(_ *proto.FeaturesRequest, res *proto.FeaturesResponse) error {
	supported, used := h.server.config.Server.Features, h.server.host.DepotFeatures()
	res.Supported, res.Disabled = feature.ToWire(supported), feature.ToWire(feature.All().Minus(supported))
	res.Depot = &proto.FeaturesResponse_Depot{
		Compat: feature.ToWire(used.Compat), RoCompat: feature.ToWire(used.ROCompat), Incompat: feature.ToWire(used.Incompat),
	}
	res.ReadOnly = new(h.server.host.ReadOnly() != nil)

	clients, containers := census{}, census{}
	for _, g := range h.server.registry.greetings() {
		clients.count(g.features, g.software)
	}
	for _, c := range h.server.registry.containers() {
		containers.count(c.InitFeatures(), c.Handle())
	}
	res.Clients, res.Containers = clients.groups(), containers.groups()
	return nil
}

// A census groups peers by the features that they speak.
type census map[string]*proto.FeaturesResponse_Peers

func (c census) count(features compat.Features, name string) {
	key := fmt.Sprint(features.IDs())
	if c[key] == nil {
		c[key] = &proto.FeaturesResponse_Peers{Features: feature.ToWire(features), Count: new(uint32)}
	}
	*c[key].Count++
	if name != "" {
		c[key].Names = append(c[key].Names, name)
	}
}

func (c census) groups() []*proto.FeaturesResponse_Peers {
	var groups []*proto.FeaturesResponse_Peers
	for _, key := range slices.Sorted(maps.Keys(c)) {
		slices.Sort(c[key].Names)
		c[key].Names = slices.Compact(c[key].Names)
		groups = append(groups, c[key])
	}
	return groups
}
