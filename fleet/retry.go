package fleet

import (
	"errors"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
)

// maxHostsTried bounds how many hosts may fail one request for a reason that
// the others probably share.
const maxHostsTried = 3

// createFailures collects the hosts that have certainly not made a container,
// and decides whether to ask another.
type createFailures struct {
	hosts []string
	// shared counts the failures that other hosts would probably repeat.
	shared int
	// err is the one to report if no host succeeds.
	err error
}

// add records a failure and reports whether another host might serve the request.
func (f *createFailures) add(host string, err error) (tryAnother bool) {
	class := fault.ClassOf(err)
	// That one host is full says less about the request than any other refusal does.
	if f.hosts = append(f.hosts, host); f.err == nil || isBusy(f.err) && !isBusy(err) {
		f.err = err
	}
	switch {
	case class.Kind == fault.Invalid, class == fault.Exhausted.Of(fault.Container):
		f.err = err
		return false
	case class.Kind == fault.Internal, class.Subject == fault.Image, class.Subject == fault.Program:
		// Asking every host for an image would flood its registry.
		f.shared++
	}
	return f.shared < maxHostsTried
}

func isBusy(err error) bool {
	return errors.Is(err, client.ErrExhausted) || errors.Is(err, client.ErrUnavailable)
}

// mayExist reports whether the host may have the handle after a Create failed.
func mayExist(err error) bool {
	if _, refused := errors.AsType[*client.Error](err); refused {
		return errors.Is(err, client.ErrHandleTaken)
	}
	return !errors.Is(err, client.ErrUnreachable)
}
