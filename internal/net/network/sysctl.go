package network

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

// sysctls shows the network namespace of the thread that opens it.
const sysctls = "/proc/sys/net/"

// linkSwitches are the sysctls that must be on for the host's end of a link.
// The second lets a client on 127.0.0.1 reach a mapped port.
var linkSwitches = []string{"forwarding", "route_localnet"}

func deviceSysctl(device, name string) string { return "ipv4/conf/" + device + "/" + name }

func setSysctl(name, value string) error { return os.WriteFile(sysctls+name, []byte(value), 0) }

// isOff reports false for a sysctl that has gone with its interface.
func isOff(name string) (bool, error) {
	value, err := os.ReadFile(sysctls + name)
	return strings.TrimSpace(string(value)) == "0", unlessGone(err)
}

func disableIPv6(device string) error {
	// The file is absent if the kernel has no IPv6, or the MTU is too small for it.
	return unlessGone(setSysctl("ipv6/conf/"+device+"/disable_ipv6", "1"))
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || isGone(err) {
		return nil
	}
	return err
}

// devices returns the names of the containers' links and of the host's other
// interfaces, without loopback. On a full host this is much cheaper than
// listing the links with netlink.
func devices() (links, others []string, err error) {
	entries, err := os.ReadDir(sysctls + "ipv4/conf")
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, NamePrefix):
			links = append(links, name)
		case name != "all" && name != "default" && name != "lo":
			others = append(others, name)
		}
	}
	return links, others, err
}
