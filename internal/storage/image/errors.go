package image

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/warden/warden/internal/fault"
)

// ErrInUse is why an image that has been acquired cannot be removed.
var ErrInUse = errors.New("in use")

var (
	notFound    = fault.NotFound.Of(fault.Image)
	denied      = fault.Denied.Of(fault.Image)
	unavailable = fault.Unavailable.Of(fault.Image)
	invalid     = fault.Invalid.Of(fault.Image)
	unsupported = fault.Unsupported.Of(fault.Image)
	wrongState  = fault.WrongState.Of(fault.Image)
)

func errNoImage(reference string) error {
	return notFound.New(fmt.Sprintf("image %.200q not found", reference), `"wardenctl image list" shows the stored images`)
}

// blameImage classifies an error from reading or unpacking an image. It is the
// image's fault, unless it has a class already or the host's disk failed.
func blameImage(err error) error {
	if err == nil || fault.ClassOf(err).Kind != fault.Internal || errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EROFS) {
		return err
	}
	return invalid.Wrap(err)
}

// fileError classifies an error from opening an image's file on the host.
func fileError(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return notFound.Wrap(err)
	case errors.Is(err, fs.ErrPermission):
		return denied.Wrap(err)
	default:
		return err
	}
}
