package restrict

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/proto"
)

// A destination is the fields of a message that say where a rule leads.
type destination interface {
	GetNetwork() string
	GetInternet() bool
	GetHost() string
	GetDeny() []string
}

// checkNetworks refuses a rule that could open more than the internet.
func (c Client) checkNetworks(m protobuf.Message) error {
	rule, ok := m.(destination)
	if !ok {
		return nil
	}
	for _, text := range rule.GetDeny() {
		if _, err := parseAddresses("deny", text); err != nil {
			return err
		}
	}
	network := strings.TrimSpace(rule.GetNetwork())
	opened, err := parseAddresses("network", network)
	_, removes := m.(*proto.NetOutRemoveRequest)
	switch opens := network != "" || rule.GetInternet() || rule.GetHost() != ""; {
	case err != nil || removes || !opens && len(rule.GetDeny()) > 0:
		return err
	case !c.Config.Owners.Internet:
		return fault.Denied.Of(fault.Network).New("the restricted socket opens no network on this host", "have the operator turn on owners.internet")
	case !opens:
		return fault.Denied.Of(fault.Network).New("a rule without a destination would open closed networks", "add internet, a host or a public network")
	}
	return c.checkPublic(opened)
}

// parseAddresses takes no host name, since the server would look it up outside the
// container's rules, and the answer could change between this check and the hook.
func parseAddresses(field, text string) ([]iprange.Range, error) {
	if text == "" {
		return nil, nil
	}
	ranges, err := iprange.Parse(text, func(string) ([]netip.Addr, error) {
		return nil, fault.Denied.Of(fault.Network).New("is a name, and the restricted socket takes only addresses there", "use host to open a name")
	})
	if err != nil {
		return nil, fmt.Errorf("%s %.64q %w", field, text, err)
	}
	return ranges, nil
}

func (c Client) checkPublic(opened []iprange.Range) error {
	if len(opened) == 0 {
		return nil
	}
	closed, err := c.closedRanges()
	for _, r := range opened {
		if slices.ContainsFunc(closed, r.Overlaps) {
			return fault.Denied.Of(fault.Network).New(
				fmt.Sprintf("network %s has addresses that the restricted socket leaves closed: private ones, containers' or the host's", r.Short()),
				"internet opens every public address")
		}
	}
	return err
}

func (c Client) closedRanges() ([]iprange.Range, error) {
	pool := c.Config.Network
	closed := []iprange.Range{{First: pool.Start, Last: iprange.Address(iprange.Number(pool.Start) + 4*pool.Size - 1)}}
	for _, prefix := range firewall.NotInternet() {
		closed = append(closed, iprange.Of(prefix))
	}
	own, err := net.InterfaceAddrs()
	for _, address := range own {
		prefix, parseErr := netip.ParsePrefix(address.String())
		if err = errors.Join(err, parseErr); prefix.Addr().Is4() {
			closed = append(closed, iprange.Range{First: prefix.Addr(), Last: prefix.Addr()})
		}
	}
	return closed, err
}
