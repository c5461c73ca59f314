package names

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxHostTTL bounds, in seconds, how long an address that a name has lost stays open.
	maxHostTTL = 300
	// maxCNAMEs is as long a chain as Unbound follows.
	maxCNAMEs = 11
	// maxMembers is as many addresses as fit in one message.
	maxMembers = 4000
)

// answer returns the reply to a container's query.
func (r *resolver) answer(s *scope, query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	if len(query.Question) != 1 {
		reply.Rcode = dns.RcodeFormatError
		return reply
	}
	q := query.Question[0]
	if query.Opcode != dns.OpcodeQuery || q.Qclass != dns.ClassINET || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		reply.Rcode = dns.RcodeNotImplemented
		return reply
	}
	name := strings.TrimSuffix(dns.CanonicalName(q.Name), ".")
	if reply.Answer, reply.Authoritative = r.memberRecords(s, name, q); reply.Authoritative {
		return reply
	}
	switch opens := s.opens(name); {
	case !opens && !s.ResolvesAll:
		reply.Rcode = dns.RcodeNameError
	case opens && q.Qtype == dns.TypeAAAA:
		// Containers have no IPv6, so such an address could not be opened.
	default:
		r.forward(query, reply)
		// Only these types tell what a name's addresses are, which may be none by now.
		if opens && (q.Qtype == dns.TypeA || q.Qtype == dns.TypeANY) && reply.Rcode != dns.RcodeServerFailure {
			r.openAddresses(s.ID, name, reply.Answer)
		}
	}
	return reply
}

// memberRecords answers for a name or an address in one of the container's
// groups. The TTL is 0, because a member can be made again at any time.
func (r *resolver) memberRecords(s *scope, name string, q dns.Question) (records []dns.RR, isMember bool) {
	header := dns.RR_Header{Name: q.Name, Class: dns.ClassINET, Rrtype: q.Qtype}
	if q.Qtype == dns.TypePTR {
		if member := r.directory.nameAt(s.Groups, name+"."); member != "" {
			return []dns.RR{&dns.PTR{Hdr: header, Ptr: member + "."}}, true
		}
	}
	addresses := r.directory.addresses(s.Groups, name)
	if q.Qtype == dns.TypeA || q.Qtype == dns.TypeANY {
		header.Rrtype = dns.TypeA
		rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
		for _, address := range addresses[:min(len(addresses), maxMembers)] {
			records = append(records, &dns.A{Hdr: header, A: address.AsSlice()})
		}
	}
	return records, len(addresses) > 0
}

// forward fills reply in from upstream. It asks anew, so that no id, option or
// choice of case carries the container's data out.
func (r *resolver) forward(query, reply *dns.Msg) {
	q, options := query.Question[0], query.IsEdns0()
	question := new(dns.Msg).SetQuestion(dns.CanonicalName(q.Name), q.Qtype)
	upstream, err := r.exchange(question.SetEdns0(udpSize, options != nil && options.Do()))
	if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	reply.Rcode, reply.Answer, reply.Ns = upstream.Rcode, upstream.Answer, upstream.Ns
	for _, record := range reply.Answer {
		if header := record.Header(); strings.EqualFold(header.Name, q.Name) {
			header.Name = q.Name
		}
	}
}

// openAddresses returns once the container may reach the addresses that records
// give for name. If the server is down, those that are open already are still of
// use, so the answer stands, but must not be cached.
func (r *resolver) openAddresses(id, name string, records []dns.RR) {
	addresses, ttl := addressesOf(name+".", records)
	if r.open(Answer{ID: id, Name: name, Addresses: addresses, TTL: time.Duration(ttl) * time.Second}) != nil {
		ttl = 0
	}
	for _, record := range records {
		record.Header().Ttl = min(record.Header().Ttl, ttl)
	}
}

// addressesOf follows the CNAMEs from name, and returns the addresses at their end
// with the least TTL on the way. Records of any other name count for nothing.
func addressesOf(name string, records []dns.RR) (addresses []netip.Addr, ttl uint32) {
	ttl = maxHostTTL
	for range maxCNAMEs {
		i := slices.IndexFunc(records, func(record dns.RR) bool {
			_, isAlias := record.(*dns.CNAME)
			return isAlias && strings.EqualFold(record.Header().Name, name)
		})
		if i < 0 {
			break
		}
		name, ttl = records[i].(*dns.CNAME).Target, min(ttl, records[i].Header().Ttl)
	}
	for _, record := range records {
		if a, ok := record.(*dns.A); ok && strings.EqualFold(a.Hdr.Name, name) {
			if address, ok := netip.AddrFromSlice(a.A); ok {
				addresses, ttl = append(addresses, address.Unmap()), min(ttl, a.Hdr.Ttl)
			}
		}
	}
	return addresses, ttl
}
