package ctl

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
)

// An exitStatus is an error that sets wardenctl's status and prints nothing.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// signalled is added to a signal's number to make a status, as shells do.
const signalled = 128

// report prints err with its advice and returns the status to exit with.
func (s *session) report(err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if errors.Is(err, context.Canceled) {
		return signalled + int(syscall.SIGINT)
	}
	text, advice := err.Error(), s.advice(err)
	// Cobra puts its suggestions on further lines of the error.
	if cause, names, ok := strings.Cut(text, "\n\nDid you mean this?\n"); ok && strings.HasPrefix(text, "unknown command") {
		text, advice = cause, "did you mean "+strings.Join(strings.Fields(names), " or ")+"?"
	}
	s.notef("wardenctl: %s", text)
	if advice != "" {
		s.notef("  %s", advice)
	}
	return 1
}

func (s *session) advice(err error) string {
	if advice := fault.Advice(err); advice != "" {
		return advice
	}
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		return refusal.Advice
	}
	switch unreachable := errors.Is(err, client.ErrUnreachable) && s.fleetURL == ""; {
	case unreachable && errors.Is(err, fs.ErrPermission):
		return "run as root, or widen server.unix_domain_permissions in the server's config"
	case unreachable:
		return "start wardend, or name its socket with --socket or WARDEN_SOCKET"
	}
	return ""
}

// usageError points from a mistake in the command line to the help.
func usageError(cmd *cobra.Command, err error) error {
	advice := fmt.Sprintf("see '%s --help'", cmd.CommandPath())
	if strings.HasPrefix(err.Error(), "unknown flag") && strings.Contains(err.Error(), "[") {
		advice = "indexes start at 0 and leave no gaps; " + advice
	}
	return fault.Advise(err, advice)
}

// onHost says which host of a fleet an error comes from.
func onHost(name string, err error) error {
	if name == "" || err == nil {
		return err
	}
	return fmt.Errorf("host %s: %w", name, err)
}
