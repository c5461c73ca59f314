package names

import (
	"bytes"
	"errors"
	"net"
	"os"
	"time"

	"github.com/miekg/dns"
)

const (
	// udpSize is the largest message that is safe from fragmentation.
	udpSize = 1232
	// upstreamTimeout lets a second server answer within the 5 s that clients wait.
	upstreamTimeout = 2 * time.Second
	// maxUpstreams is as many servers as the C libraries use.
	maxUpstreams = 3
)

var errNoAnswer = errors.New("no name server answered")

// upstreams are the addresses of the configured name servers, or none for the host's.
type upstreams []string

// exchange asks each server in turn until one knows.
func (u upstreams) exchange(query *dns.Msg) (*dns.Msg, error) {
	if len(u) == 0 {
		u = hostServers()
	}
	for _, server := range u[:min(len(u), maxUpstreams)] {
		server = net.JoinHostPort(server, "53")
		reply, _, err := (&dns.Client{Timeout: upstreamTimeout}).Exchange(query, server)
		if reply != nil && reply.Truncated {
			reply, _, err = (&dns.Client{Net: "tcp", Timeout: upstreamTimeout}).Exchange(query, server)
		}
		if err == nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			return reply, nil
		}
	}
	return nil, errNoAnswer
}

// hostServers reads the file for each query, since DHCP or a VPN can rewrite it at
// any time. Where it names no server, resolv.conf(5) means the local machine's.
func hostServers() upstreams {
	text, _ := os.ReadFile("/etc/resolv.conf")
	conf, err := dns.ClientConfigFromReader(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if err != nil || len(conf.Servers) == 0 {
		return upstreams{"127.0.0.1"}
	}
	return conf.Servers
}
