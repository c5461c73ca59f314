package ctl

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/mtls"
	"github.com/warden/warden/internal/fleet/records"
)

func (s *session) fleetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Look after many hosts that act as one",
		Long: `Look after many hosts that act as one.

With --fleet and --tls-dir, or WARDEN_FLEET and WARDEN_TLS_DIR, the other
commands work on the whole fleet too.`,
		Example: examples("fleet certs tls 198.51.100.1 198.51.100.2",
			"--fleet http://198.51.100.254:2379 --tls-dir tls fleet status"),
	}
	cmd.AddCommand(
		s.fleetCertsCommand(),
		s.onStore("status", "Show the hosts, their load, the leader and the features", s.fleetStatus),
		s.onStore("finalize", "Require, for good, the features that all hosts have", s.fleetFinalize),
		s.onMember("cordon", "Stop placing containers on a host", "%s takes no new containers",
			func(ctx context.Context, store *records.Store, name string) error {
				return store.Cordon(ctx, name, true)
			}),
		s.onMember("uncordon", "Resume placing containers on a host", "%s takes new containers",
			func(ctx context.Context, store *records.Store, name string) error {
				return store.Cordon(ctx, name, false)
			}),
		s.fleetDrainCommand(),
		s.onMember("remove", "Forget a host that is down, and free its handles", "%s is no longer a member",
			func(ctx context.Context, store *records.Store, name string) error { return store.Remove(ctx, name) }),
	)
	return cmd
}

var errNoFleet = fault.Invalid.New("no fleet is named", "give its etcd's URL with --fleet or WARDEN_FLEET")

// withStore runs a task on the fleet's state. It talks to no host, so it needs
// certificates only if etcd does.
func (s *session) withStore(task func(*records.Store) error) error {
	if s.fleetURL == "" {
		return errNoFleet
	}
	var tlsConfig *tls.Config
	if s.tlsDir != "" || strings.Contains(s.fleetURL, "https:") {
		identity, err := mtls.Load(s.fleetTLSDir())
		if err != nil {
			return err
		}
		tlsConfig = identity.Client()
	}
	store, err := records.Open(s.etcdURLs(), tlsConfig)
	if err != nil {
		return err
	}
	defer store.Close()
	return task(store)
}

func (s *session) onStore(name, short string, run func(context.Context, *records.Store) error) *cobra.Command {
	return &cobra.Command{
		Use:               name,
		Short:             short,
		Example:           examples("fleet " + name),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.withStore(func(store *records.Store) error { return run(cmd.Context(), store) })
		},
	}
}

func (s *session) onMember(name, short, outcome string, change func(context.Context, *records.Store, string) error) *cobra.Command {
	return &cobra.Command{
		Use:               name + " HOST",
		Short:             short,
		Example:           examples("fleet " + name + " a"),
		Args:              wantArguments("the name of one host", cobra.ExactArgs(1)),
		ValidArgsFunction: s.completeMember,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := s.withStore(func(store *records.Store) error { return change(cmd.Context(), store, args[0]) }); err != nil {
				return err
			}
			if s.json {
				return s.printJSON(map[string]string{"name": args[0]})
			}
			return s.printLines([]string{fmt.Sprintf(outcome, args[0])})
		},
	}
}

func wantArguments(what string, check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if check(cmd, args) != nil {
			return usageError(cmd, fmt.Errorf("want %s", what))
		}
		return nil
	}
}

func (s *session) completeMember(cmd *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	s.resolveTarget(cmd)
	_ = s.withStore(func(store *records.Store) error { // completion has nowhere to report
		roster, err := store.Roster(cmd.Context())
		for _, host := range roster.Hosts {
			if len(args) == 0 && strings.HasPrefix(host.Name, prefix) {
				names = append(names, host.Name)
			}
		}
		return err
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (s *session) fleetCertsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "certs DIR ADDRESS...",
		Short: "Make certificates for hosts and clients",
		Long: `Write ca.pem, cert.pem and key.pem into DIR. They serve a host that listens at
any of the addresses, and any client. Whoever has them controls every host.

The CA's key stays out of DIR, in a directory that is made on first use and
needed again only to issue more certificates.`,
		Example: examples("fleet certs tls 198.51.100.1 198.51.100.2", "fleet certs tls-c 198.51.100.3 --ca tls.ca"),
		Args:    wantArguments("a directory and at least one address", cobra.MinimumNArgs(2)),
	}
	caDir := cmd.Flags().String("ca", "", "`DIR` that holds the CA (default: DIR's name with .ca appended)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		issued, err := mtls.Issue(args[0], *caDir, args[1:])
		if err != nil {
			return err
		}
		if s.json {
			return s.printJSON(issued)
		}
		ca := "Signed with the CA key " + issued.CAKey
		if issued.NewCA {
			ca = fmt.Sprintf("Made a new CA. Keep its key, %s, off the hosts", issued.CAKey)
		}
		return s.printLines([]string{
			fmt.Sprintf("Wrote ca.pem, cert.pem and key.pem to %s, valid until %s", issued.Dir, issued.Expires.Format(time.DateOnly)), ca,
		})
	}
	return cmd
}
