package ctl

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

func (s *session) refineExec(c *requestCommand, request *proto.ExecRequest) {
	c.Use += " [--] COMMAND [ARG...]"
	c.Long = c.Short + `.

A command that a signal kills gives 128 plus the signal's number, and one that
times out gives 124. One that is missing gives 127, and one that cannot be run
126. Signals sent to wardenctl are passed on to the command.
On a terminal (-t), Ctrl-P Ctrl-Q leaves the command running.`
	flags := c.Flags()
	flags.SetInterspersed(false) // the command's flags are its own
	terminal := flags.BoolP("tty", "t", false, "run on a terminal")
	detach := flags.BoolP("detach", "d", false, "print the job id and return; see attach")
	flags.BoolP("interactive", "i", false, "with --detach, keep standard input open for attach or input")
	flags.Func("timeout", "kill the process and its children after this `TIME`: seconds, 500ms, 5m", func(text string) error {
		milliseconds, err := inUnits(time.Millisecond)(text)
		request.TimeoutMs = &milliseconds
		return err
	})
	for _, prefix := range []string{"argv", "terminal.", "timeout_ms"} {
		hideFlags(flags, prefix)
	}
	c.rest = func(arguments []string) error {
		// Flags may also stand between the handle and the command.
		if flags.ArgsLenAtDash() < 0 || len(arguments) < flags.NArg() {
			if err := flags.Parse(arguments); err != nil {
				return err
			}
			arguments = flags.Args()
		}
		if flags.Changed("help") {
			c.perform = func(context.Context) error { return c.Help() }
			return nil
		}
		if request.Argv = append(request.Argv, arguments...); len(request.Argv) == 0 {
			return errors.New("exec needs a command")
		}
		return nil
	}
	c.perform = func(ctx context.Context) error {
		s.resolveTarget(c.Command) // again, for flags that came after the handle
		if request.GetLog() && !*detach {
			return usageError(c.Command, errors.New("--log needs --detach; follow the process with 'logs -f'"))
		}
		if request.Stdin == nil {
			request.Stdin = new(!*detach || flags.Changed("interactive"))
		}
		return s.exec(ctx, request, *terminal, *detach)
	}
}

func (s *session) shellCommand() *cobra.Command {
	request := &proto.ExecRequest{
		Argv:  []string{"/bin/sh", "-c", "[ -x /bin/bash ] && exec /bin/bash; exec /bin/sh"},
		Stdin: new(true),
	}
	cmd := &cobra.Command{
		Use:               "shell HANDLE",
		Short:             "Open a shell in a container",
		Example:           examples("shell web", "shell -u root web"),
		GroupID:           groupJobs,
		ValidArgsFunction: s.completeFirstHandle,
	}
	c := &requestCommand{Command: cmd, request: request}
	fields := fieldsNamed(request, "handle", "user", "dir", "env")
	bindFields(cmd.Flags(), nil, "", fields, request.ProtoReflect)
	c.positional = fields[:1]
	s.completeFlags(c)
	cmd.RunE = func(cmd *cobra.Command, arguments []string) error {
		if err := c.complete(arguments); err != nil {
			return usageError(cmd, err)
		}
		return s.exec(cmd.Context(), request, terminalInput(s.stdin) != nil && isTerminal(s.stdout), false)
	}
	return cmd
}

func (s *session) exec(ctx context.Context, request *proto.ExecRequest, terminal, detach bool) error {
	request.Terminal, request.Env = s.withTerminal(terminal, request.Terminal, inherited(request.Env))
	if detach {
		started, err := ask[*proto.ExecResponse](ctx, s, request)
		if err != nil {
			return withShellStatus(err)
		}
		if !s.json {
			started.Pid = nil // Scripts take the one line for the job id.
		}
		return s.printResponse(started)
	}
	host, err := s.host(ctx, request.GetHandle())
	if err != nil {
		return err
	}
	j := &job{host: host, handle: request.GetHandle()}
	if j.id, err = host.Exec(ctx, request); err != nil {
		return withShellStatus(err)
	}
	return s.forwardingSignals(ctx, j, func(ctx context.Context) error {
		return s.attach(ctx, j, attachment{input: request.GetStdin(), terminal: request.Terminal != nil})
	})
}

// withTerminal fills in the size and the TERM of a process that is to have a terminal.
func (s *session) withTerminal(wanted bool, size *proto.TerminalSize, env []string) (*proto.TerminalSize, []string) {
	if wanted && size == nil {
		rows, columns := terminalSize(s.stdout)
		size = &proto.TerminalSize{Rows: new(uint32(rows)), Columns: new(uint32(columns))}
	}
	if size != nil && !slices.ContainsFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "TERM=") }) {
		env = append(env, "TERM="+cmp.Or(os.Getenv("TERM"), "xterm"))
	}
	return size, env
}

// withShellStatus gives a program that did not start the status that a shell would.
func withShellStatus(err error) error {
	switch {
	case !errors.Is(err, client.ErrAboutProgram):
		return err
	case errors.Is(err, client.ErrNotFound):
		return statusError{err, 127}
	}
	return statusError{err, 126}
}

// inherited gives each bare KEY its value here, or drops it if it has none.
func inherited(env []string) (pairs []string) {
	for _, pair := range env {
		if strings.Contains(pair, "=") {
			pairs = append(pairs, pair)
		} else if value, ok := os.LookupEnv(pair); ok {
			pairs = append(pairs, pair+"="+value)
		}
	}
	return pairs
}

func (s *session) refineAttach(c *requestCommand, request *proto.AttachRequest) {
	c.Long = c.Short + `.

It prints the output that the server still has, follows the rest and exits with
the job's status. Interrupting it leaves the job running. In a launched
container, the default job is the main process.`
	c.Use = strings.Replace(c.Use, "JOB_ID", "[JOB_ID]", 1)
	request.JobId = new(uint32)
	input := c.Flags().BoolP("interactive", "i", false, "pass standard input on")
	terminal := c.Flags().BoolP("tty", "t", false, "the job runs on a terminal; implies --interactive")
	c.perform = func(ctx context.Context) error {
		host, err := s.host(ctx, request.GetHandle())
		if err != nil {
			return err
		}
		if !c.Flags().Changed("job_id") {
			info, err := host.Info(ctx, request.GetHandle())
			if err != nil {
				return err
			} else if info.Main == nil {
				return usageError(c.Command, errors.New("attach needs --job_id, because the container has no main process"))
			}
			request.JobId = info.Main.JobId
		}
		return s.attach(ctx, &job{host: host, handle: request.GetHandle(), id: request.GetJobId()}, attachment{
			input: *input || *terminal, terminal: *terminal,
			output: client.Output{
				StdoutOffset: request.GetStdoutOffset(), StderrOffset: request.GetStderrOffset(),
				NoWait: request.GetNoWait(), Keep: request.GetKeep(),
			},
		})
	}
}
