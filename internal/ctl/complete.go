package ctl

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warden/warden/proto"
)

const noFiles = cobra.ShellCompDirectiveNoFileComp

// handles returns the handles that begin with prefix. It leaves out those that a
// shell or cobra's scripts could read as anything but a word.
func (s *session) handles(cmd *cobra.Command, prefix string) []string {
	s.resolveTarget(cmd)
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	list, _ := ask[*proto.ListResponse](ctx, s, &proto.ListRequest{}) // with no server there is nothing to offer
	return slices.DeleteFunc(list.GetHandles(), func(handle string) bool {
		return !strings.HasPrefix(handle, prefix) || quoteWord(handle) != handle || strings.ContainsAny(handle[:1], "-:=_")
	})
}

func (s *session) completeHandle(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return s.handles(cmd, prefix), noFiles
}

func (s *session) completeFirstHandle(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, noFiles
	}
	return s.completeHandle(cmd, args, prefix)
}

func (s *session) completeArguments(c *requestCommand, several bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if several {
			return slices.DeleteFunc(s.handles(cmd, prefix), func(handle string) bool { return slices.Contains(args, handle) }), noFiles
		}
		for _, field := range c.positional {
			switch {
			case cmd.Flags().Changed(string(field.Name())):
			case len(args) > 0 && !field.IsList():
				args = args[1:]
			default:
				if complete := s.completerOf(cmd.Flags().Lookup(string(field.Name()))); complete != nil {
					return complete(cmd, nil, prefix)
				}
				return nil, cobra.ShellCompDirectiveDefault
			}
		}
		return nil, noFiles
	}
}

// completeFlags registers the flags' completers, but only when completing: cobra
// keeps them in a global map, where each line of a prompt would add to them.
func (s *session) completeFlags(c *requestCommand) {
	if !s.completing {
		return
	}
	c.Flags().VisitAll(func(flag *pflag.Flag) {
		if complete := s.completerOf(flag); complete != nil {
			_ = c.RegisterFlagCompletionFunc(flag.Name, complete) // the flag exists and has none yet
		}
	})
}

// completerOf returns nil for a flag that takes the shell's default, file names.
func (s *session) completerOf(flag *pflag.Flag) cobra.CompletionFunc {
	value, ok := flag.Value.(*fieldFlag)
	if !ok {
		return nil
	}
	switch field := value.field; {
	case field.FullName() == "warden.CreateRequest.handle":
	case field.Name() == "handle", field.Name() == "handles":
		return s.completeHandle
	case field.Enum() != nil:
		return cobra.FixedCompletions(enumNames(field.Enum()), noFiles)
	case field.Name() == "signal", field.Name() == "stop_signal":
		return cobra.FixedCompletions([]string{"HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT", "STOP"}, noFiles)
	case field.Name() == "grace_time":
		return cobra.FixedCompletions([]string{"never"}, noFiles)
	case field.Name() == "rootfs", field.Name() == "src_path", field.Name() == "dst_path":
		return nil
	}
	return cobra.NoFileCompletions
}

// completeCopy offers HANDLE: where a handle fits, and file names otherwise.
func (s *session) completeCopy(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	handles := s.handles(cmd, prefix)
	if prefix == "" || len(handles) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i := range handles {
		handles[i] += ":"
	}
	return handles, cobra.ShellCompDirectiveNoSpace
}
