package doctor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/warden/warden/internal/fault"
)

func (h Host) iptables(ctx context.Context) Finding {
	var version string
	for _, program := range []string{"iptables-restore", "iptables-save", "iptables"} {
		output, err := h.Run(ctx, program, "--version")
		if errors.Is(err, exec.ErrNotFound) {
			return fail(program+" is not installed", "apt-get install iptables")
		} else if err != nil {
			return fail(fmt.Sprintf("%s: %v: %s", program, err, output), "reinstall the iptables package")
		}
		version = output
	}
	switch {
	case !h.IsRoot:
	case strings.Contains(version, "nf_tables"):
		// iptables cannot list a chain with native rules, which the server copes with.
		if err := h.CheckNFTables(); err != nil {
			return fail(err.Error(), fault.Advice(err))
		}
	default:
		if output, err := h.Run(ctx, "iptables", "-w", "5", "-t", "nat", "-S", "OUTPUT"); err != nil {
			return fail("cannot read the nat table: "+output, "load the kernel's NAT modules, or pick the other back end with update-alternatives --config iptables")
		}
	}
	return ok("%s", version)
}

func (h Host) forwarding() Finding {
	switch h.read("/proc/sys/net/ipv4/ip_forward") {
	case "1":
		return ok("on; the host routes whatever its firewall allows")
	case "0":
		if m := h.mountOf("/proc/sys/net/ipv4/ip_forward"); hasOption(m.Options, "ro") {
			return fail("off, and /proc/sys is read-only", "mount /proc/sys writable")
		}
		return ok("off; wardend forwards its containers' traffic and no other")
	}
	return fail("the kernel has no IPv4 forwarding", "boot a kernel with IPv4")
}

func (h Host) dns() Finding {
	const fix = "set network.dns_servers to an IPv4 address that is not on loopback"
	servers, err := h.NameServers()
	if err != nil {
		return fail(err.Error(), fix)
	} else if len(servers) == 0 {
		return warn("containers get no name server, since they can reach none on loopback or IPv6", fix)
	}
	addresses := make([]string, len(servers))
	for i, server := range servers {
		addresses[i] = server.String()
	}
	return ok("containers ask %s", strings.Join(addresses, ", "))
}
