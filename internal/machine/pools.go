package machine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/pool"
)

const idsPerBlock = 1 << 16

// These texts are part of the protocol.
var (
	errNoNetwork = fault.Exhausted.Of(fault.Network).Errorf("Could not acquire network")
	errNoUID     = fault.Exhausted.Of(fault.Container).Errorf("no uid available")
)

// isPoolEmpty reports whether warm machines or pending teardowns may hold what was missing.
func isPoolEmpty(err error) bool { return errors.Is(err, errNoNetwork) || errors.Is(err, errNoUID) }

// pools hands out what each container needs one of.
type pools struct {
	config  *config.Config
	subnets *pool.Pool // of addresses divided by four
	uids    *pool.Pool

	mu sync.Mutex // guards foreign
	// foreign are the ids of recovered containers that were made under another
	// configuration, and may lie across the block of some other uid.
	foreign []idmap.Map
}

func newPools(cfg *config.Config) *pools {
	return &pools{
		config:  cfg,
		subnets: pool.New(subnetNumber(cfg.Network.Start), cfg.Network.Size),
		uids:    pool.New(cfg.User.Start, cfg.User.Size),
	}
}

func subnetNumber(address netip.Addr) uint32 { return binary.BigEndian.Uint32(address.AsSlice()) / 4 }

func subnetOf(number uint32) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, number*4))), 30)
}

// take returns a subnet, the one that holds address if that is valid, and ids.
func (p *pools) take(address netip.Addr) (netip.Prefix, idmap.Map, error) {
	number, err := p.takeSubnet(address)
	if err != nil {
		return netip.Prefix{}, idmap.Map{}, err
	}
	ids, err := p.takeIDs()
	if err != nil {
		p.subnets.Release(number)
	}
	return subnetOf(number), ids, err
}

func (p *pools) takeSubnet(address netip.Addr) (uint32, error) {
	if !address.IsValid() {
		number, err := p.subnets.Take()
		if err != nil {
			return 0, fault.Advise(errNoNetwork, fmt.Sprintf("all %d subnets are in use: destroy containers or widen network.pool_network", p.subnets.Size()))
		}
		return number, nil
	}
	number := subnetNumber(address)
	switch err := p.subnets.Claim(number); {
	case errors.Is(err, pool.ErrOutside):
		return 0, fault.Advise(fault.Exhausted.Of(fault.Network).Errorf("%v: %s is outside the pool", errNoNetwork, address),
			fmt.Sprintf("the pool is %d subnets of four addresses from %s", p.subnets.Size(), p.config.Network.Start))
	case err != nil:
		return 0, fault.Advise(errNoNetwork, fmt.Sprintf("another container has %s", subnetOf(number)))
	}
	return number, nil
}

func (p *pools) takeIDs() (idmap.Map, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for range p.uids.Free() {
		uid, err := p.uids.Take()
		if err != nil {
			break
		}
		ids := p.idsOf(uid)
		if !slices.ContainsFunc(p.foreign, func(other idmap.Map) bool {
			return max(other.Block, ids.Block)-min(other.Block, ids.Block) < idsPerBlock
		}) {
			return ids, nil
		}
		p.uids.Release(uid)
	}
	return idmap.Map{}, fault.Advise(errNoUID, fmt.Sprintf("all %d uids are in use: destroy containers or raise user.pool_size", p.uids.Size()))
}

func (p *pools) idsOf(uid uint32) idmap.Map {
	return idmap.Map{UID: uid, Block: p.config.User.IDBlockStart + (uid-p.config.User.Start)*idsPerBlock}
}

// restore marks what a recovered container holds.
func (p *pools) restore(subnet netip.Prefix, ids idmap.Map) {
	p.subnets.Restore(subnetNumber(subnet.Addr()))
	p.uids.Restore(ids.UID)
	if user := p.config.User; ids.UID-user.Start >= user.Size || ids != p.idsOf(ids.UID) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.foreign = append(p.foreign, ids)
	}
}

func (p *pools) release(subnet netip.Prefix, ids idmap.Map) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.foreign = slices.DeleteFunc(p.foreign, func(other idmap.Map) bool { return other == ids })
	p.uids.Release(ids.UID)
	p.subnets.Release(subnetNumber(subnet.Addr()))
}
