package firewall

import (
	"encoding/json"
	"slices"
	"strconv"
)

// AppendJSON appends what encoding/json makes of rules, in a small part of its time.
// Each NetOut stores all of a container's rules again.
func AppendJSON(b []byte, rules []Rule) []byte {
	const usualSize = 144
	b = append(slices.Grow(b, (len(rules)+1)*usualSize), '[')
	for i := range rules {
		if i > 0 {
			b = append(b, ',')
		}
		b = rules[i].appendJSON(b)
	}
	return append(b, ']')
}

func (r *Rule) appendJSON(b []byte) []byte {
	if r.Host != "" || !r.First.Is4() || !r.Last.Is4() || !r.Protocol.known() {
		text, _ := json.Marshal(*r) // Only this escapes text. It cannot fail on a Rule.
		return append(b, text...)
	}
	b = append(append(b, `{"protocol":"`...), r.Protocol...)
	b = r.First.AppendTo(append(b, `","first":"`...))
	b = r.Last.AppendTo(append(b, `","last":"`...))
	b = strconv.AppendInt(append(b, `","low_port":`...), int64(r.LowPort), 10)
	b = strconv.AppendInt(append(b, `,"high_port":`...), int64(r.HighPort), 10)
	b = strconv.AppendInt(append(b, `,"icmp_type":`...), int64(r.ICMPType), 10)
	b = strconv.AppendInt(append(b, `,"icmp_code":`...), int64(r.ICMPCode), 10)
	if r.Log {
		b = append(b, `,"log":true`...)
	}
	if r.Deny {
		b = append(b, `,"deny":true`...)
	}
	if r.Internet {
		b = append(b, `,"internet":true`...)
	}
	return append(b, '}')
}
