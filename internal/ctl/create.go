package ctl

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/warden/warden/proto"
)

// refineCreate adds the short forms that Docker users know.
func (s *session) refineCreate(c *requestCommand, request *proto.CreateRequest) {
	flags := c.Flags()
	bindLimitAliases(flags)
	bindAlias(flags, "group", "", "groups")
	bindAlias(flags, "alias", "", "aliases")
	flags.Func("image", "use this `IMAGE`, such as debian:12; short for --rootfs docker://IMAGE", func(reference string) error {
		request.Rootfs = new(qualified(reference))
		return nil
	})
	ports := bindPublish(flags)
	rules := bindNetOut(flags)
	mounts := flags.StringArrayP("volume", "v", nil, "bind a host path at `SRC:DST`, read-only unless :rw follows; :own or :rw,own shows its owner as the container's user; repeatable")
	mountFlag(flags, &request.Volumes)
	hideFlags(flags, "volumes[")
	c.labelArguments(&request.Labels, labelHelp, false)

	labels := c.rest
	c.rest = func(arguments []string) error {
		request.NetOut = append(request.NetOut, rules()...)
		return errors.Join(
			labels(arguments),
			appendParsed(&request.Mappings, *ports, parseMapping),
			appendParsed(&request.BindMounts, *mounts, parseBindMount))
	}
	c.perform = func(ctx context.Context) error {
		response, err := ask[*proto.CreateResponse](ctx, s, request)
		if err != nil {
			return err
		}
		if !s.json {
			response.ContainerId = nil // scripts take the only line for the handle
		}
		if err := s.printResponse(response); err != nil {
			return err
		}
		if isTerminal(s.stdout) {
			s.mentionReaping(ctx, response.GetHandle())
		}
		return nil
	}
}

func bindLimitAliases(flags *pflag.FlagSet) {
	bindAlias(flags, "memory", "m", "limits.memory_bytes")
	bindAlias(flags, "disk", "", "limits.disk_bytes")
	bindAlias(flags, "cpus", "", "limits.cpu_cores")
	bindAlias(flags, "pids", "", "limits.pids")
}

// bindAlias gives a flag a short name, which takes its place in the help.
func bindAlias(flags *pflag.FlagSet, name, letter, of string) {
	long := flags.Lookup(of)
	flags.VarP(long.Value, name, letter, long.Usage)
	long.Hidden = true
}

func bindPublish(flags *pflag.FlagSet) *[]string {
	hideFlags(flags, "mappings[")
	return flags.StringArrayP("publish", "p", nil, "map `PORTS`: [[ADDRESS:]HOST:]CONTAINER[/udp]; repeatable")
}

// mentionReaping warns that the container will be destroyed after its grace time,
// which a newcomer does not expect.
func (s *session) mentionReaping(ctx context.Context, handle string) {
	grace, err := ask[*proto.SetGraceTimeResponse](ctx, s, &proto.SetGraceTimeRequest{Handle: &handle})
	if err != nil {
		s.notef("This container is reaped once no client has been connected for its grace time, if it has one.")
	} else if grace.GraceTime != nil {
		s.notef("This container is reaped %v after its last client disconnects.", time.Duration(grace.GetGraceTime())*time.Second)
		s.notef("To prevent that: wardenctl grace_time %s never", quoteWord(handle))
	}
}

const (
	labelHelp  = "set the label `KEY=VALUE`; repeatable"
	filterHelp = "only containers with the label `KEY[=VALUE]`; repeatable"
)

// labelArguments adds --label, and if positional lets the last arguments be labels too.
func (c *requestCommand) labelArguments(labels *[]*proto.Label, help string, positional bool) {
	given := c.Flags().StringArrayP("label", "l", nil, help)
	hideFlags(c.Flags(), "labels[")
	c.rest = func(arguments []string) error {
		if !positional && len(arguments) > 0 {
			return noneLeft(arguments)
		}
		return appendParsed(labels, append(*given, arguments...), parseLabel)
	}
}

// hideFlags keeps flags that have a short form out of the help.
func hideFlags(flags *pflag.FlagSet, prefix string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = flag.Hidden || strings.HasPrefix(flag.Name, prefix)
	})
}

func appendParsed[T proto.Payload](list *[]T, texts []string, parse func(string) (T, error)) error {
	for _, text := range texts {
		element, err := parse(text)
		if err != nil {
			return err
		}
		*list = append(*list, element)
	}
	return nil
}

func parseLabel(text string) (*proto.Label, error) {
	key, value, hasValue := strings.Cut(text, "=")
	if key == "" {
		return nil, fmt.Errorf("invalid label %q: want KEY=VALUE", text)
	}
	label := &proto.Label{Key: &key}
	if hasValue {
		label.Value = &value
	}
	return label, nil
}
