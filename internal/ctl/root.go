// Package ctl is wardenctl: a command for each request of the protocol, with
// flags derived from its message, and the commands built on top of those.
package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/version"

	"golang.org/x/sys/unix"
)

// Main runs wardenctl with the arguments after its name and returns its exit status.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	s := &session{stdin: stdin, stdout: stdout, stderr: stderr, routers: map[target]router{}}
	defer s.close()
	return s.execute(ctx, args)
}

// Root returns the tree of commands, for generating man pages and completions.
// Use [Main] to run one.
func Root() *cobra.Command { return new(session).root(context.Background(), nil) }

// execute runs one command line and reports its error.
func (s *session) execute(ctx context.Context, args []string) int {
	interruptible, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(interruptible, stop) // a second signal kills a command that is slow to end

	s.completing = len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd)
	root := s.root(ctx, args)
	args = withoutSeparator(root, args)
	root.SetArgs(args)
	root.SetIn(s.stdin)
	root.SetOut(s.stdout)
	root.SetErr(s.stderr)
	s.started = false
	cmd, err := root.ExecuteContextC(interruptible)
	s.interrupted = interruptible.Err() != nil
	if err != nil && !s.started && !errors.As(err, new(badCommandLine)) {
		err = cmp.Or(unknownCommand(root, args), usageError(cmd, err))
	}
	// Parsing stops at a mistake, and may not have come as far as --json.
	if errors.As(err, new(badCommandLine)) && asksForJSON(args) {
		s.json = true
	}
	return s.report(err)
}

func asksForJSON(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
}

// The groups of commands in the help.
const (
	groupContainers = "containers"
	groupJobs       = "jobs"
	groupLimits     = "limits"
	groupNetwork    = "network"
	groupFiles      = "files"
	groupServer     = "server"
)

// root builds the commands for one run, since flags keep their values. Some
// flags depend on args; see [bindFields]. The prompt lasts as long as ctx.
func (s *session) root(ctx context.Context, args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "wardenctl",
		Short: "Run and manage Warden containers",
		Long: `Run and manage Warden containers.

With no command, wardenctl reads commands from standard input, or from a prompt
that "exit" or Ctrl-D ends.`,
		Example: `  wardenctl create web --memory 256M --grace_time never
  wardenctl exec web -- uname -a
  wardenctl ps
  wardenctl destroy web`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
		// unknownCommand gives the suggestions as advice, apart from the error's text.
		DisableSuggestions:         true,
		SuggestionsMinimumDistance: 2,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			s.started = true
			s.resolveTarget(cmd)
			if s.trace && !s.atPrompt && cmd.HasParent() {
				s.printTrace(strings.Join(args[max(0, commandIndex(cmd.Root(), args)):], " "))
			}
		},
		RunE: func(cmd *cobra.Command, words []string) error {
			if s.atPrompt || len(words) > 0 {
				return usageError(cmd, fmt.Errorf("want a command, got %q", strings.Join(args, " ")))
			}
			return s.prompt(ctx)
		},
	}
	root.SetFlagErrorFunc(usageError)
	flags := root.PersistentFlags()
	flags.StringVar(&s.socket, "socket", s.socket, "`PATH` of the server's socket (default $WARDEN_SOCKET, else "+client.DefaultSocket+")")
	flags.StringVar(&s.fleetURL, "fleet", s.fleetURL, "use the fleet whose etcd is at `URL`; separate several by commas (default $WARDEN_FLEET)")
	flags.StringVar(&s.tlsDir, "tls-dir", s.tlsDir, "`DIR` with the fleet's ca.pem, cert.pem and key.pem (default $WARDEN_TLS_DIR)")
	flags.BoolVar(&s.json, "json", s.json, "print JSON")
	flags.BoolVar(&s.trace, "trace", s.trace, "print each command before running it")
	flags.BoolVar(&s.exitOnError, "exit_on_error", s.exitOnError, "leave the prompt at the first command that fails")

	root.AddGroup(
		&cobra.Group{ID: groupContainers, Title: "Containers:"},
		&cobra.Group{ID: groupJobs, Title: "Processes and jobs:"},
		&cobra.Group{ID: groupLimits, Title: "Limits:"},
		&cobra.Group{ID: groupNetwork, Title: "Network:"},
		&cobra.Group{ID: groupFiles, Title: "Files and images:"},
		&cobra.Group{ID: groupServer, Title: "Server:"},
	)
	root.AddCommand(s.requestCommands(args)...)
	root.AddCommand(s.restartCommand(), s.shellCommand(), s.psCommand(), s.topCommand(), s.cpCommand(), s.forwardCommand(), s.mcpCommand(args), s.imageCommand(args), s.volumeCommand(args), s.doctorCommand())
	root.AddCommand(inGroup(groupContainers, s.appCommand()), inGroup(groupServer, s.fleetCommand()))
	refuseUnknownNames(root, args)
	return root
}

func inGroup(group string, cmd *cobra.Command) *cobra.Command {
	cmd.GroupID = group
	return cmd
}

// refuseUnknownNames makes errors of "image pul" and "help pul", where cobra
// would print some help and succeed.
func refuseUnknownNames(root *cobra.Command, args []string) {
	root.InitDefaultCompletionCmd(args...)
	root.InitDefaultHelpCmd()
	for _, parent := range root.Commands() {
		if parent.Name() == "help" {
			parent.Example = examples("help create")
			parent.Args = func(_ *cobra.Command, topic []string) error { return unknownCommand(root, topic) }
		}
		if parent.HasSubCommands() && !parent.Runnable() {
			parent.Args = cobra.NoArgs
			parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}

// resolveTarget fills in what the flags left out. A socket named by flag wins
// over a fleet named elsewhere.
func (s *session) resolveTarget(cmd *cobra.Command) {
	flags := cmd.Root().PersistentFlags()
	if !s.atPrompt {
		s.fleetURL = cmp.Or(s.fleetURL, os.Getenv("WARDEN_FLEET"))
	}
	if flags.Changed("socket") && !flags.Changed("fleet") {
		s.fleetURL = ""
	}
	s.socket = cmp.Or(s.socket, os.Getenv("WARDEN_SOCKET"), defaultSocket())
	s.tlsDir = cmp.Or(s.tlsDir, os.Getenv("WARDEN_TLS_DIR"))
}

// usualRestrictedSocket is the value of server.restricted_socket that needs no flag.
const usualRestrictedSocket = "/run/warden-restricted.sock"

// defaultSocket returns the main socket, unless this user can use only the restricted one.
func defaultSocket() string {
	if unix.Access(client.DefaultSocket, unix.W_OK) != nil && os.Geteuid() != 0 && unix.Access(usualRestrictedSocket, unix.W_OK) == nil {
		return usualRestrictedSocket
	}
	return client.DefaultSocket
}

// commandIndex returns where the command's name stands in args, or -1.
func commandIndex(root *cobra.Command, args []string) int {
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			return i
		}
		if flag := root.PersistentFlags().Lookup(strings.TrimPrefix(args[i], "--")); flag != nil && flag.NoOptDefVal == "" {
			i++ // its value
		}
	}
	return -1
}

// withoutSeparator drops the "--" that the original's syntax allows before the
// command, and that would hide the command from cobra. The result is never nil,
// which cobra would take for os.Args.
func withoutSeparator(root *cobra.Command, args []string) []string {
	if i := commandIndex(root, args); i > 0 && args[i-1] == "--" {
		return slices.Concat(args[:i-1], args[i:])
	}
	return append([]string{}, args...)
}
