// Wardend is the Warden server.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/version"
)

func main() {
	if err := command().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "wardend:", fault.Line(err))
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var path string
	var check bool
	cmd := &cobra.Command{
		Use:   "wardend [--config FILE]",
		Short: "Serve containers on a Unix socket",
		Long: `Wardend creates containers, runs jobs in them and maps ports to them, for clients
such as wardenctl. It runs as root and needs no configuration.

TERM, INT and USR2 drain it. Containers keep running, and the next start takes them up.`,
		Version:               version.String(),
		SilenceErrors:         true,
		SilenceUsage:          true,
		DisableFlagsInUseLine: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fault.New(fmt.Sprintf("unexpected argument %q", args[0]), "name the configuration with --config FILE")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !check {
				return serve(path)
			}
			cfg, warnings, err := config.Load(path)
			if err != nil {
				return err
			}
			for _, warning := range append(warnings, cfg.Overlaps()...) {
				cmd.PrintErrln("wardend: warning:", warning)
			}
			_, err = fmt.Println("the configuration is valid")
			return err
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", "", "read the configuration from this YAML `FILE`")
	cmd.Flags().BoolVar(&check, "check", false, "validate the configuration and exit")
	return cmd
}
