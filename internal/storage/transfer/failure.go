package transfer

import (
	"errors"
	"syscall"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/archive"
)

// A failure is an error on its way from a helper to the server, with all that
// the server may want to ask of it.
type failure struct {
	Text, Advice string
	Class        fault.Class
	Errno        syscall.Errno
	CutShort     bool
}

func failureOf(err error) failure {
	errno, _ := errors.AsType[syscall.Errno](err)
	return failure{err.Error(), fault.Advice(err), fault.ClassOf(err), errno, errors.Is(err, archive.ErrCutShort)}
}

func (f failure) Error() string { return f.Text }

func (f failure) Unwrap() error {
	switch {
	case f.CutShort:
		return archive.ErrCutShort
	case f.Errno != 0:
		return f.Errno
	default:
		return nil
	}
}
