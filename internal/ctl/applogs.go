package ctl

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/proto"
)

func (s *session) appLogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs [flags] NAME",
		Short: "Print what an app has written",
		Long: `Print what an app has written to standard output and standard error.

Each instance has a log of 16 MiB, which is kept after a crash too, until the app
is stopped. With several instances, each line begins with its instance's handle,
and --tail counts for each.`,
		Example:           examples("app logs site", "app logs site --since 10m --timestamps", "app logs -f --tail 20 site --json"),
		Args:              wantArguments("one app's name", cobra.ExactArgs(1)),
		ValidArgsFunction: s.completeApp,
	}
	var flags logFlags
	flags.bind(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		instances, missing := s.findApp(cmd.Context(), args[0])
		output := &logOutput{session: s, timestamps: flags.timestamps, merged: true, prefixed: len(instances) > 1}
		failures := make([]error, len(instances))
		var all sync.WaitGroup
		for n, i := range instances {
			all.Go(func() { failures[n] = output.printInstance(cmd.Context(), i, flags.applyTo(&proto.LogsRequest{})) })
			if !flags.follow {
				all.Wait() // one instance after another reads better
			}
		}
		all.Wait()
		return s.reportAll(untilInterrupted(cmp.Or(failures...)), missing)
	}
	return cmd
}

func (o *logOutput) printInstance(ctx context.Context, i *dea.Instance, request *proto.LogsRequest) error {
	printer := o.printer(i.Handle)
	ended, err := i.ReadLog(ctx, request, printer.print)
	if err := cmp.Or(err, printer.flush()); err != nil {
		return fmt.Errorf("%s: %w", i.Handle, err)
	}
	if ended != "" {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.notef("%s has crashed: %s", i.Handle, ended)
	}
	return nil
}
