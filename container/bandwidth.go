package container

import (
	"cmp"
	"errors"
	"math"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

const unlimitedBandwidth uint64 = math.MaxUint32

// AroundLimitBandwidth keeps other changes out.
func (h hooks) AroundLimitBandwidth(_ *proto.LimitBandwidthRequest, _ *proto.LimitBandwidthResponse, next func() error) error {
	return h.exclusively(next)
}

// DoLimitBandwidth shapes the container's traffic in both directions.
func (h hooks) DoLimitBandwidth(req *proto.LimitBandwidthRequest, res *proto.LimitBandwidthResponse) error {
	res.Rate, res.Burst = req.Rate, req.Burst
	return h.limitBandwidth(depot.Bandwidth{Rate: req.GetRate(), Burst: req.GetBurst()})
}

func (c *instance) limitBandwidth(limit depot.Bandwidth) error {
	if limit.Rate == 0 {
		return fault.New("the rate must be at least 1 byte per second", "to lift the limit, give a rate above the link's speed")
	}
	before := c.snapshot().Limits.Bandwidth
	return c.change(func(s *depot.Settings) { s.Limits.Bandwidth = limit }, func() error {
		err := c.shape(limit)
		if err != nil { // one direction may have changed
			c.warn("restore the bandwidth limit", c.shape(before))
		}
		return err
	})
}

// applyBandwidth gives the kernel the recorded limit, if there is one.
func (c *instance) applyBandwidth() error {
	if limit := c.snapshot().Limits.Bandwidth; limit.Rate != 0 {
		return c.shape(limit)
	}
	return nil
}

func (c *instance) shape(limit depot.Bandwidth) error {
	netns, err := c.netns()
	if err != nil && !errors.Is(err, sandbox.ErrGone) {
		return err
	}
	if netns != nil {
		defer func() { _ = netns.Close() }()
	}
	return c.link.SetBandwidth(netns, limit.Rate, limit.Burst)
}

func bandwidthStat(limit depot.Bandwidth) *proto.InfoResponse_BandwidthStat {
	limit = cmp.Or(limit, depot.Bandwidth{Rate: unlimitedBandwidth, Burst: unlimitedBandwidth})
	return &proto.InfoResponse_BandwidthStat{InRate: &limit.Rate, InBurst: &limit.Burst, OutRate: &limit.Rate, OutBurst: &limit.Burst}
}
