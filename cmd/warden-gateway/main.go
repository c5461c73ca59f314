// Warden-gateway serves E2B's API on top of a Warden server or fleet.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/version"
)

func main() {
	if err := command().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "warden-gateway:", fault.Line(err))
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use:   "warden-gateway --keys FILE [--socket PATH] [--listen ADDRESS]",
		Short: "Serve E2B's sandbox API",
		Long: `Warden-gateway serves E2B's sandbox API, so that its SDKs work with only
E2B_API_URL, E2B_SANDBOX_URL and E2B_API_KEY changed. It needs no privileges.

The keys file has a line "NAME KEY" for each customer. HUP reads it and the TLS
files again. Sandboxes keep running, and keep their timeouts, when the gateway ends.`,
		Example:               "  warden-gateway --keys keys.txt --template python=python:3.13",
		Version:               version.String(),
		SilenceErrors:         true,
		SilenceUsage:          true,
		DisableFlagsInUseLine: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fault.New(fmt.Sprintf("unexpected argument %q", args[0]), "see warden-gateway --help")
			}
			return nil
		},
		RunE: func(*cobra.Command, []string) error { return serve(&f) },
	}
	f.bind(cmd.Flags())
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsMutuallyExclusive("socket", "fleet")
	return cmd
}
