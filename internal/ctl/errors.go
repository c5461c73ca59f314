package ctl

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
)

// An exitStatus is an error that sets wardenctl's status and prints nothing.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// A statusError is an error that is printed like any other, but ends wardenctl
// with a status of its own.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// signalled is added to a signal's number to make a status, as shells do.
const signalled = 128

// A failure is an error as --json prints it.
type failure struct {
	Code    fault.Kind    `json:"code"`
	Subject fault.Subject `json:"subject,omitempty"`
	Message string        `json:"message"`
	Advice  string        `json:"advice,omitempty"`
}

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
	status := 1
	if special, ok := errors.AsType[statusError](err); ok {
		status = special.status
	}
	class, advice := classOf(err), s.advice(err)
	if s.json {
		// There is nowhere to report a failure to write to standard error.
		_ = writeJSON(s.stderr, map[string]failure{"error": {class.Kind, class.Subject, err.Error(), advice}})
		return status
	}
	s.notef("wardenctl: %s", err)
	if advice != "" {
		s.notef("  %s", advice)
	}
	return status
}

// classOf also classifies the errors of wardenctl's own files and socket. Unlike
// the server's files, those are the user's to put right.
func classOf(err error) fault.Class {
	class := fault.ClassOf(err)
	switch {
	case errors.Is(err, client.ErrUnreachable) && errors.Is(err, fs.ErrPermission):
		return fault.Denied.Of("")
	case class.Kind != fault.Internal:
		return class
	case errors.Is(err, fs.ErrNotExist):
		return fault.NotFound.Of(fault.File)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return fault.Denied.Of(fault.File)
	case errors.Is(err, fs.ErrExist):
		return fault.AlreadyExists.Of(fault.File)
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EISDIR):
		return fault.Invalid.Of(fault.File)
	}
	return class
}

func (s *session) advice(err error) string {
	if advice := fault.Advice(err); advice != "" {
		return advice
	}
	switch unreachable := errors.Is(err, client.ErrUnreachable) && s.fleetURL == ""; {
	case unreachable && errors.Is(err, fs.ErrPermission):
		return "run as root, or set server.restricted_socket to " + usualRestrictedSocket + " in the server's config"
	case unreachable:
		return "start wardend, or name its socket with --socket or WARDEN_SOCKET"
	}
	return ""
}

// A badCommandLine is a mistake in the command line.
type badCommandLine struct{ error }

func (b badCommandLine) Unwrap() error { return b.error }

// usageError points from a mistake in the command line to the help.
func usageError(cmd *cobra.Command, err error) error {
	advice := fmt.Sprintf("see '%s --help'", cmd.CommandPath())
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && strings.Contains(unknown.GetSpecifiedName(), "[") {
		advice = "indexes start at 0 and leave no gaps; " + advice
	}
	return badCommandLine{fault.Advise(fault.Invalid.Wrap(err), advice)}
}

// unknownCommand returns the error for words that name no command, else nil.
func unknownCommand(root *cobra.Command, words []string) error {
	_, _, err := root.Find(words)
	if err == nil {
		return nil
	}
	if i := commandIndex(root, words); i >= 0 {
		if similar := root.SuggestionsFor(words[i]); len(similar) > 0 {
			return badCommandLine{fault.Invalid.New(err.Error(), "did you mean "+strings.Join(similar, " or ")+"?")}
		}
	}
	return usageError(root, err)
}

// onHost says which host of a fleet an error comes from.
func onHost(name string, err error) error {
	if name == "" || err == nil {
		return err
	}
	return fmt.Errorf("host %s: %w", name, err)
}
