package ctl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warden/warden/internal/ctl/mcp"
	"github.com/warden/warden/proto"
)

// notForAgents begin the flags of create that name one container or decide how long it lives.
var notForAgents = []string{"handle", "network", "grace_time", "never_reap", "keep", "expir", "publish", "mappings"}

func (s *session) mcpCommand(args []string) *cobra.Command {
	template := &proto.CreateRequest{}
	c := &requestCommand{request: template, Command: &cobra.Command{
		Use:   "mcp",
		Short: "Give an AI agent sandboxes, over the Model Context Protocol",
		Long: `Give an AI agent sandboxes, over the Model Context Protocol.

It serves one agent on standard input and output. The flags fix what every sandbox
has: by default the server's rootfs, 1G of memory, 4G of disk and no network. The
sandboxes are destroyed when it ends.`,
		Example: examples("mcp --image python:3.12 -m 2G --allow_host pypi.org:443 --allow_host files.pythonhosted.org:443"),
		GroupID: groupContainers,
	}}
	flags := c.Flags()
	flags.SetNormalizeFunc(underscores)
	c.bind(args, "")
	s.refineCreate(c, template)
	var refused []*pflag.Flag
	flags.VisitAll(func(flag *pflag.Flag) {
		if slices.ContainsFunc(notForAgents, func(prefix string) bool { return strings.HasPrefix(flag.Name, prefix) }) {
			flag.Hidden, refused = true, append(refused, flag)
		}
	})
	o, maxOutput := mcp.Options{Template: template, Relay: relay}, uint64(32<<10)
	flags.StringVarP(&o.User, "user", "u", "", "run commands as this `USER` (default: the container's root, or vcap with an :own mount)")
	flags.IntVar(&o.MaxSandboxes, "max_sandboxes", 8, "how many sandboxes the agent may have at once")
	flags.DurationVar(&o.MaxTimeout, "max_timeout", 30*time.Minute, "the longest that one command may run")
	flags.Var(sizeFlag(&maxOutput), "max_output", "the most of a file, a listing or a stream in one result")

	c.RunE = func(cmd *cobra.Command, arguments []string) (err error) {
		if i := slices.IndexFunc(refused, func(flag *pflag.Flag) bool { return flag.Changed }); i >= 0 {
			return usageError(cmd, fmt.Errorf("--%s does not apply to an agent's sandboxes", refused[i].Name))
		}
		if o.MaxSandboxes < 1 || o.MaxTimeout < time.Second || maxOutput < 64 || maxOutput > 4<<20 {
			return usageError(cmd, errors.New("want --max_sandboxes from 1, --max_timeout from 1s and --max_output from 64 to 4M"))
		}
		if err := c.complete(arguments); err != nil {
			return usageError(cmd, err)
		}
		if err := s.anchorPaths(template); err != nil {
			return err
		}
		if o.Backend, err = s.router(cmd.Context()); err != nil {
			return err
		}
		o.MaxOutput, o.User = int(maxOutput), cmp.Or(o.User, completeSandbox(template))
		return mcp.Serve(cmd.Context(), o, s.stdin, s.stdout)
	}
	return c.Command
}

// completeSandbox fills in the defaults of an agent's sandbox, and returns its default user.
func completeSandbox(r *proto.CreateRequest) (user string) {
	r.Limits = cmp.Or(r.Limits, &proto.Limits{})
	r.Limits.MemoryBytes = cmp.Or(r.Limits.MemoryBytes, new(uint64(1<<30)))
	r.Limits.DiskBytes = cmp.Or(r.Limits.DiskBytes, new(uint64(4<<30)))
	r.OnOom = cmp.Or(r.OnOom, proto.CreateRequest_KILL.Enum())
	if slices.ContainsFunc(r.BindMounts, (*proto.CreateRequest_BindMount).GetOwn) {
		return "vcap"
	}
	return "root"
}
