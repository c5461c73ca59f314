package container

import (
	"cmp"
	"math"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

const unlimitedBandwidth uint64 = math.MaxUint32

// AroundLimitBandwidth keeps other changes out.
func (h hooks) AroundLimitBandwidth(_ *proto.LimitBandwidthRequest, _ *proto.LimitBandwidthResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoLimitBandwidth shapes the container's traffic in both directions.
func (h hooks) DoLimitBandwidth(req *proto.LimitBandwidthRequest, res *proto.LimitBandwidthResponse) error {
	limit, err := parseBandwidth(req.GetRate(), req.GetBurst())
	if err != nil {
		return err
	}
	res.Rate, res.Burst = req.Rate, req.Burst
	return h.c.change(func(s *depot.Settings) { s.Limits.Bandwidth = limit })
}

func parseBandwidth(rate, burst uint64) (depot.Bandwidth, error) {
	if rate == 0 {
		return depot.Bandwidth{}, fault.Invalid.New("the rate must be at least 1 byte per second", "to lift the limit, give a rate above the link's speed")
	}
	return depot.Bandwidth{Rate: rate, Burst: burst}, nil
}

func bandwidthStat(limit depot.Bandwidth) *proto.InfoResponse_BandwidthStat {
	limit = cmp.Or(limit, depot.Bandwidth{Rate: unlimitedBandwidth, Burst: unlimitedBandwidth})
	return &proto.InfoResponse_BandwidthStat{InRate: &limit.Rate, InBurst: &limit.Burst, OutRate: &limit.Rate, OutBurst: &limit.Burst}
}
