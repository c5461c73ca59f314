package ctl

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/warden/warden/proto"
)

const mappingSyntax = "[[ADDRESS:]HOST:]CONTAINER[/tcp|udp]"

// bindNetOut adds the short forms of a new container's rules. The function that
// it returns gives those rules, once the flags are parsed.
func bindNetOut(flags *pflag.FlagSet) func() []*proto.NetOutRule {
	internet := flags.Bool("internet", false, flagHelp["internet"])
	denied := flags.StringArray("deny", nil, flagHelp["deny"])
	var named []*proto.NetOutRule
	flags.Func("allow-host", "open `NAME[:PORT]` over TCP, where NAME may be *.DOMAIN; repeatable", func(text string) error {
		rule, err := parseHostRule(text)
		named = append(named, rule)
		return err
	})
	hideFlags(flags, "net_out[")
	return func() (rules []*proto.NetOutRule) {
		if len(*denied) > 0 {
			rules = append(rules, &proto.NetOutRule{Deny: *denied})
		}
		if *internet {
			rules = append(rules, &proto.NetOutRule{Internet: internet})
		}
		return append(rules, named...)
	}
}

func parseHostRule(text string) (*proto.NetOutRule, error) {
	name, port, hasPort := strings.Cut(text, ":")
	rule := &proto.NetOutRule{Host: &name}
	if hasPort {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return nil, errors.New("want NAME or NAME:PORT, with a port from 1 to 65535")
		}
		rule.Port = new(uint32(n))
	}
	return rule, nil
}

// refineNetIn lets a mapping be written as it is for create.
func refineNetIn(c *requestCommand, request *proto.NetInRequest) {
	c.Flags().FuncP("publish", "p", "the mapping in one `WORD`: "+mappingSyntax, func(text string) error {
		if request.ContainerPort != nil {
			return errors.New("one request maps one port")
		}
		m, err := parseMapping(text)
		if err != nil {
			return err
		}
		request.HostAddress, request.HostPort = cmp.Or(m.HostAddress, request.HostAddress), cmp.Or(m.HostPort, request.HostPort)
		request.ContainerPort, request.Protocol = m.ContainerPort, cmp.Or(m.Protocol, request.Protocol)
		return nil
	})
}

func parseMapping(text string) (*proto.PortMapping, error) {
	invalid := func(cause string) error { return fmt.Errorf("invalid port mapping %q: %s", text, cause) }
	misspelt := invalid("want " + mappingSyntax + ", with ports from 1 to 65535")
	mapping := &proto.PortMapping{}
	rest, protocol, hasProtocol := strings.Cut(text, "/")
	if hasProtocol {
		number, known := proto.PortMapping_Protocol_value[strings.ToUpper(protocol)]
		if !known {
			return nil, misspelt
		}
		mapping.Protocol = new(proto.PortMapping_Protocol(number))
	}
	ports := strings.Split(rest, ":")
	switch {
	case strings.HasPrefix(rest, "["):
		return nil, invalid("containers have no IPv6")
	case len(ports) > 3:
		return nil, misspelt
	case len(ports) == 3:
		address, err := netip.ParseAddr(ports[0])
		if err != nil {
			return nil, invalid(fmt.Sprintf("%q is not an IPv4 address", ports[0]))
		}
		if !address.IsUnspecified() {
			mapping.HostAddress = new(address.String())
		}
		if ports = ports[1:]; ports[0] == "" { // ADDRESS::CONTAINER takes a port from the pool.
			ports = ports[1:]
		}
	}
	var numbers []*uint32
	for _, port := range ports {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return nil, misspelt
		}
		numbers = append(numbers, new(uint32(n)))
	}
	if mapping.ContainerPort = numbers[len(numbers)-1]; len(numbers) == 2 {
		mapping.HostPort = numbers[0]
	}
	return mapping, nil
}
