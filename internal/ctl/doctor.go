package ctl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/ctl/doctor"
)

func (s *session) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this host can run containers, and say how to fix it",
		Long: `Check that this host can run containers, and say how to fix what is missing.

It changes nothing and needs no server. The status is 1 if a check fails.`,
		Example:           examples("doctor", "doctor --config /etc/warden/warden.yml"),
		GroupID:           groupServer,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	path := cmd.Flags().String("config", "", "the server's config `FILE`, for its depot, quota setting, name servers and socket")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, _, err := config.Load(*path)
		if err != nil {
			return err
		}
		if *path != "" && !cmd.Flags().Changed("socket") {
			s.socket = cfg.Server.Socket
		}
		findings := doctor.ThisHost(cfg).Examine(cmd.Context())
		findings = append(findings, s.examineServer(cmd.Context()))
		if err := s.printFindings(findings); err != nil {
			return err
		}
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Fail }) {
			return exitStatus(1)
		}
		return nil
	}
	return cmd
}

// examineServer only warns: the doctor is often called before the first start.
func (s *session) examineServer(ctx context.Context) doctor.Finding {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	server := client.New(s.socket)
	defer func() { _ = server.Close() }() // never fails
	hello, err := server.Hello(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return doctor.Finding{Check: "server", Status: doctor.Warn, Detail: "no answer at " + s.socket, Fix: "see the server's log"}
	} else if err != nil {
		return doctor.Finding{Check: "server", Status: doctor.Warn, Detail: err.Error(), Fix: s.advice(err)}
	}
	return doctor.Finding{Check: "server", Status: doctor.OK, Detail: cmp.Or(hello.GetSoftware(), "a server without Hello") + " at " + s.socket}
}

func (s *session) printFindings(findings []doctor.Finding) error {
	if s.json {
		return s.printJSON(findings)
	}
	var rows [][]string
	for _, f := range findings {
		rows = append(rows, []string{string(f.Status), f.Check, f.Detail})
		if f.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + f.Fix})
		}
	}
	return s.printLines(align(rows))
}
