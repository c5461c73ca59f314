package ctl

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/warden/warden/dea"
)

// maxLogLine is where a line that never ends is broken.
const maxLogLine = 64 << 10

func (s *session) appLogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs [-f] NAME",
		Short: "Print what an app has written",
		Long: `Print what an app has written to standard output and standard error.

The server keeps at least the last MiB of each, also after a crash, until the app
is stopped. With several instances, each line begins with its instance's handle.`,
		Example:           examples("app logs site", "app logs -f site --json"),
		Args:              wantArguments("one app's name", cobra.ExactArgs(1)),
		ValidArgsFunction: s.completeApp,
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on until the app ends")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		instances, missing := s.findApp(cmd.Context(), args[0])
		printer := &logPrinter{session: s, prefixed: len(instances) > 1}
		failures := make([]error, len(instances))
		var all sync.WaitGroup
		for n, i := range instances {
			all.Go(func() { failures[n] = printer.copy(cmd.Context(), i, *follow) })
			if !*follow {
				all.Wait() // one instance after another reads better
			}
		}
		all.Wait()
		return s.reportAll(untilInterrupted(cmp.Or(failures...)), missing)
	}
	return cmd
}

// A logPrinter merges the lines of several streams.
type logPrinter struct {
	*session
	prefixed bool
	mu       sync.Mutex // guards the session's output
}

func (p *logPrinter) copy(ctx context.Context, i *dea.Instance, follow bool) error {
	stdout, stderr := &logStream{printer: p, handle: i.Handle, name: "stdout"}, &logStream{printer: p, handle: i.Handle, name: "stderr"}
	ended, err := i.Logs(ctx, stdout, stderr, follow)
	if err := cmp.Or(err, stdout.print(len(stdout.pending)), stderr.print(len(stderr.pending))); err != nil {
		return fmt.Errorf("%s: %w", i.Handle, err)
	}
	if ended != "" {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.notef("%s has crashed: %s", i.Handle, ended)
	}
	return nil
}

type logStream struct {
	printer      *logPrinter
	handle, name string
	pending      []byte
}

func (l *logStream) Write(data []byte) (int, error) {
	l.pending = append(l.pending, data...)
	whole := bytes.LastIndexByte(l.pending, '\n') + 1
	if len(l.pending)-whole > maxLogLine {
		whole = len(l.pending)
	}
	return len(data), l.print(whole)
}

// print takes n bytes off the pending ones.
func (l *logStream) print(n int) error {
	text := string(l.pending[:n])
	l.pending = l.pending[n:]
	p := l.printer
	p.mu.Lock()
	defer p.mu.Unlock()
	var plain strings.Builder
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		if p.json {
			if err := p.printJSON(map[string]string{"handle": l.handle, "stream": l.name, "line": line}); err != nil {
				return err
			}
			continue
		}
		if p.prefixed {
			line = l.handle + " | " + line
		}
		plain.WriteString(escapeExcept("\t", line) + "\n")
	}
	_, err := io.WriteString(p.stdout, plain.String())
	return err
}
