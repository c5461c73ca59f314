package ctl

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// prompt runs commands from standard input, one to a line.
func (s *session) prompt(ctx context.Context) error {
	s.atPrompt = true
	// Signals end one command. Between commands they have their usual effect.
	signal.Reset(os.Interrupt, syscall.SIGTERM)
	if s.stdin == io.Reader(os.Stdin) && isTerminal(os.Stdin) && isTerminal(s.stdout) {
		return s.interact(ctx)
	}
	return s.script(ctx)
}

// script fails with the status of the last command that failed.
func (s *session) script(ctx context.Context) (failed error) {
	lines := bufio.NewScanner(s.stdin)
	lines.Buffer(nil, proto.MaxRequestSize)
	s.stdin = strings.NewReader("") // the rest of the script is no command's input
	for first := true; lines.Scan(); first = false {
		line := lines.Text()
		if first {
			line = strings.TrimPrefix(line, "\uFEFF")
		}
		status, leave := s.runLine(ctx, line)
		if status != 0 {
			failed = exitStatus(status)
		}
		if leave {
			return failed
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fault.Invalid.Errorf("a line of the script is longer than %s", formatSize(proto.MaxRequestSize))
	} else if err != nil {
		return fmt.Errorf("read commands: %w", err)
	}
	return failed
}

// runLine runs one line, and says whether the prompt should end after it.
func (s *session) runLine(ctx context.Context, line string) (status int, leave bool) {
	args, err := splitWords(line)
	switch {
	case err != nil:
		return s.report(fault.Invalid.Wrap(err)), s.exitOnError
	case len(args) > 0 && args[0] == "wardenctl": // pasted from the help
		args = args[1:]
	}
	if len(args) == 0 {
		return 0, false
	}
	if args[0] == "exit" || args[0] == "quit" {
		return 0, true
	}
	if s.trace {
		s.printTrace(strings.TrimSpace(line))
	}
	own := *s
	status = own.execute(ctx, args)
	if own.interrupted && terminalInput(s.stdin) != nil {
		s.notef("") // past the terminal's ^C
	} else if own.interrupted {
		// The job may have handled the signal, but it was meant for the whole script.
		return cmp.Or(status, signalled+int(syscall.SIGINT)), true
	}
	return status, status != 0 && s.exitOnError
}
