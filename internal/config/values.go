package config

import (
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/docker/go-units"
	"go.yaml.in/yaml/v3"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
)

// A setter stores one key's value or says what is wrong with it.
type setter func(*yaml.Node) error

// A kind is a type of value. It reads the text of a scalar, so that quotes
// make no difference.
type kind[T any] struct {
	want  string
	parse func(text string) (T, bool)
}

func (k kind[T]) read(node *yaml.Node) (T, error) {
	text := strings.TrimSpace(node.Value)
	value, ok := k.parse(text)
	if !ok || node.Kind != yaml.ScalarNode || strings.ContainsFunc(text, unicode.IsControl) {
		return value, wrong(node, k.want)
	}
	return value, nil
}

func (k kind[T]) into(field *T) setter {
	return func(node *yaml.Node) (err error) {
		*field, err = k.read(node)
		return err
	}
}

// listInto also takes a lone value for a list of one.
func (k kind[T]) listInto(field *[]T) setter {
	return func(node *yaml.Node) error {
		for _, item := range items(node) {
			value, err := k.read(item)
			if err != nil {
				return err
			}
			*field = append(*field, value)
		}
		return nil
	}
}

func wrong(node *yaml.Node, want string) error {
	switch node.Kind {
	case yaml.MappingNode:
		return fmt.Errorf("got a mapping, want %s", want)
	case yaml.SequenceNode:
		return fmt.Errorf("got a list, want %s", want)
	default:
		return fmt.Errorf("got %.80q, want %s", node.Value, want)
	}
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// isNull also holds for "", which templates leave where they have no value.
func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (node.ShortTag() == "!!null" || strings.TrimSpace(node.Value) == "")
}

func items(node *yaml.Node) []*yaml.Node {
	if node.Kind != yaml.SequenceNode {
		return []*yaml.Node{node}
	}
	var list []*yaml.Node
	for _, item := range node.Content {
		if item = resolve(item); !isNull(item) {
			list = append(list, item)
		}
	}
	return list
}

func anyText() kind[string] {
	return kind[string]{"one line of text", func(text string) (string, bool) { return text, true }}
}

func absolutePath() kind[string] {
	return kind[string]{"a path", func(text string) (string, bool) {
		path, err := filepath.Abs(text)
		return path, err == nil
	}}
}

// boolean takes YAML 1.1's words too, as Ruby does.
func boolean() kind[bool] {
	return kind[bool]{"true or false", func(text string) (value, ok bool) {
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			return true, true
		case "false", "no", "off":
			return false, true
		}
		return false, false
	}}
}

// whole refuses a leading zero, which is octal to YAML and padding to people.
func whole(text string) (uint64, bool) {
	text = strings.TrimSuffix(strings.TrimPrefix(text, "+"), ".0")
	n, err := strconv.ParseUint(text, 0, 64)
	return n, err == nil && (n == 0 || text[0] != '0' || unicode.IsLetter(rune(text[1])))
}

func number[T int | uint16 | uint32 | uint64](low, high T) kind[T] {
	return kind[T]{fmt.Sprintf("a whole number from %d to %d", low, high), func(text string) (T, bool) {
		n, ok := whole(text)
		return T(n), ok && n >= uint64(low) && n <= uint64(high)
	}}
}

func rlimit() kind[uint64] {
	return kind[uint64]{"a whole number, or -1 for unlimited", func(text string) (uint64, bool) {
		if text == "-1" || strings.EqualFold(text, "unlimited") {
			return math.MaxUint64, true
		}
		return whole(text)
	}}
}

func size(low, high int64) kind[int64] {
	want := fmt.Sprintf("a size from %s to %s, in bytes or such as 64M", units.BytesSize(float64(low)), units.BytesSize(float64(high)))
	return kind[int64]{want, func(text string) (int64, bool) {
		n, err := units.RAMInBytes(strings.ReplaceAll(text, "_", ""))
		return n, err == nil && n >= low && n <= high
	}}
}

// permissions reads 0755 and 755 as octal, and 493 as the decimal that a YAML
// library writes for the same mode. The two never meet: a mode that lets the
// owner use the socket is at least 600 in octal, and none passes 511 in decimal.
func permissions() kind[fs.FileMode] {
	return kind[fs.FileMode]{"an octal mode such as 0755", func(text string) (fs.FileMode, bool) {
		mode, err := strconv.ParseUint(text, 0, 32)
		if err == nil && mode > 0o777 {
			mode, err = strconv.ParseUint(text, 8, 32)
		}
		return fs.FileMode(mode), err == nil && mode <= 0o777
	}}
}

func address() kind[netip.Addr] {
	return kind[netip.Addr]{"an IP address, not a host name", func(text string) (netip.Addr, bool) {
		addr, err := netip.ParseAddr(text)
		return addr, err == nil
	}}
}

// networksInto takes a list of destinations, each as NetOut takes its network.
func networksInto(field *[]netip.Prefix, resolve iprange.Resolver) setter {
	return func(node *yaml.Node) error {
		var texts []string
		if err := anyText().listInto(&texts)(node); err != nil {
			return err
		}
		for _, text := range texts {
			ranges, err := iprange.Parse(text, resolve)
			if err != nil {
				return fmt.Errorf("%.80q %s", text, fault.Line(err))
			}
			for _, r := range ranges {
				*field = append(*field, r.Prefixes()...)
			}
		}
		return nil
	}
}

// subnet takes an address, alone or with a length or a netmask.
func subnet() kind[netip.Prefix] {
	return kind[netip.Prefix]{"an IPv4 address or network such as 10.0.0.0/8", func(text string) (netip.Prefix, bool) {
		addr, bits, hasBits := strings.Cut(text, "/")
		if !hasBits {
			bits = "32"
		} else if mask, err := netip.ParseAddr(bits); err == nil {
			ones, width := net.IPMask(mask.AsSlice()).Size()
			if width != 32 {
				return netip.Prefix{}, false
			}
			bits = strconv.Itoa(ones)
		}
		prefix, err := netip.ParsePrefix(addr + "/" + bits)
		return prefix.Masked(), err == nil && prefix.Addr().Is4()
	}}
}
