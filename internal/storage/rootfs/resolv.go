package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
)

// upstreamFiles are where local resolvers list the servers that they ask in turn.
var upstreamFiles = []string{
	"/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf",
}

// noServer tells whoever looks into a container why no name resolves.
const noServer = "# Warden found no name server that a container can reach. Set network.dns_servers.\n"

// ResolvConf returns a container's /etc/resolv.conf: the given servers, or else
// the host's configuration, without the servers that a container cannot reach.
// If the host has only those, it takes the servers that they ask in turn.
// hasServer is false if none is left.
func ResolvConf(dns []netip.Addr) (conf []byte, hasServer bool, err error) {
	if len(dns) == 0 {
		conf, hasServer, err = hostResolvConf("/etc/resolv.conf", upstreamFiles...)
	} else {
		for _, server := range dns {
			conf = fmt.Appendf(conf, "nameserver %s\n", server)
		}
		conf, hasServer = keepReachable(conf)
	}
	if !hasServer {
		conf = append(conf, noServer...)
	}
	return conf, hasServer, err
}

// hostResolvConf returns the first of the files that names a reachable server,
// or else what is left of the main one.
func hostResolvConf(main string, upstreams ...string) (conf []byte, hasServer bool, err error) {
	text, err := os.ReadFile(main)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, fmt.Errorf("read the host's resolver configuration: %w", err)
	}
	if conf, hasServer = keepReachable(text); hasServer {
		return conf, true, nil
	}
	for _, path := range upstreams {
		text, _ := os.ReadFile(path) // at most one of these resolvers runs
		if upstream, found := keepReachable(text); found {
			return upstream, true, nil
		}
	}
	return conf, false, nil
}

// keepReachable drops the servers that a container cannot reach: it has its own
// loopback, and no IPv6 beyond that. Resolvers use only the first three servers,
// so the others would not merely be slow.
func keepReachable(text []byte) (conf []byte, hasServer bool) {
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		fields := bytes.Fields(line)
		if len(fields) == 0 || string(fields[0]) != "nameserver" {
			conf = append(append(conf, bytes.TrimRight(line, "\r\n")...), '\n')
		} else if server, ok := reachableServer(fields[1:]); ok {
			conf, hasServer = fmt.Appendf(conf, "nameserver %s\n", server), true
		}
	}
	return conf, hasServer
}

func reachableServer(fields [][]byte) (netip.Addr, bool) {
	if len(fields) == 0 {
		return netip.Addr{}, false
	}
	server, _ := netip.ParseAddr(string(fields[0])) // what does not parse is not IPv4 either
	server = server.Unmap()
	return server, server.Is4() && (server.IsGlobalUnicast() || server.IsLinkLocalUnicast())
}
