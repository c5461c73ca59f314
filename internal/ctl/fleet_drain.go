package ctl

import (
	"fmt"

	"github.com/spf13/cobra"
)

func (s *session) fleetDrainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "drain HOST",
		Short: "Cordon a host and move its apps to the others",
		Long: `Cordon a host and move its apps to the others.

Each instance is stopped only when another host has a healthy one in its place.
Instances that have a volume, and containers that are not of an app, stay.`,
		Example:           examples("fleet drain a"),
		Args:              wantArguments("the name of one host", cobra.ExactArgs(1)),
		ValidArgsFunction: s.completeMember,
		RunE: func(cmd *cobra.Command, args []string) error {
			apps, err := s.openFleetApps(cmd.Context())
			if err != nil {
				return err
			}
			done, err := apps.Drain(cmd.Context(), args[0], s.appNotes())
			if err != nil && len(done.Moved)+len(done.Left) == 0 {
				return err
			}
			if s.json {
				return s.reportAll(s.printJSON(done), err)
			}
			var lines []string
			for _, move := range done.Moved {
				lines = append(lines, fmt.Sprintf("%s moved to %s at %s", move.Handle, move.To, move.Address))
			}
			for _, stay := range done.Left {
				lines = append(lines, fmt.Sprintf("%s stays: it %s", quoteWord(stay.Handle), stay.Reason))
			}
			if err == nil {
				lines = append(lines, args[0]+" takes no new containers")
			}
			return s.reportAll(s.printLines(lines), err)
		},
	}
}
