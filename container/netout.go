package container

import (
	"slices"

	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

const maxEgressRules = 16384

// AroundNetOut keeps other changes out, and refuses a stopped container.
func (h hooks) AroundNetOut(_ *proto.NetOutRequest, _ *proto.NetOutResponse, next func() error) error {
	if err := h.c.requireUnstopped(); err != nil {
		return err
	}
	return h.c.exclusively(next)
}

// DoNetOut opens a destination to the container.
func (h hooks) DoNetOut(req *proto.NetOutRequest, _ *proto.NetOutResponse) error {
	added, err := firewall.ParseRules(req)
	if err != nil {
		return err
	}
	// The latest matching rule wins, so an earlier twin would never match again.
	rules := slices.DeleteFunc(slices.Clone(h.c.snapshot().Egress), func(old firewall.Rule) bool { return slices.Contains(added, old) })
	if err := atMost(maxEgressRules, len(rules)+len(added), "NetOut rules"); err != nil {
		return err
	}
	return h.c.change(func(s *depot.Settings) { s.Egress = append(rules, added...) })
}
