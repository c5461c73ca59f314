package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
)

// ResolvConf returns a container's /etc/resolv.conf: the given servers, or else
// the host's configuration. A container cannot reach the host's loopback, so a
// resolver there is replaced by the servers that it asks in turn.
func ResolvConf(dns []netip.Addr) ([]byte, error) {
	if len(dns) == 0 {
		return hostResolvConf("/etc/resolv.conf",
			"/run/systemd/resolve/resolv.conf",
			"/run/NetworkManager/no-stub-resolv.conf",
			"/run/dnsmasq/resolv.conf")
	}
	var conf []byte
	for _, server := range dns {
		conf = fmt.Appendf(conf, "nameserver %s\n", server)
	}
	return conf, nil
}

// hostResolvConf returns the first of the files that names a server beyond
// loopback, or else what is left of the main one.
func hostResolvConf(main string, upstreams ...string) ([]byte, error) {
	text, err := os.ReadFile(main)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the host's resolver configuration: %w", err)
	}
	conf, usable := withoutLoopback(text)
	if usable {
		return conf, nil
	}
	for _, path := range upstreams {
		text, _ := os.ReadFile(path) // at most one of these resolvers runs
		if upstream, usable := withoutLoopback(text); usable {
			return upstream, nil
		}
	}
	return conf, nil
}

func withoutLoopback(text []byte) (conf []byte, hasServer bool) {
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		if fields := bytes.Fields(line); len(fields) > 1 && string(fields[0]) == "nameserver" {
			server, err := netip.ParseAddr(string(fields[1]))
			if server.IsLoopback() || server.IsUnspecified() {
				continue
			}
			hasServer = hasServer || err == nil
		}
		conf = append(append(conf, bytes.TrimRight(line, "\r\n")...), '\n')
	}
	return conf, hasServer
}
