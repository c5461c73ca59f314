package fault_test

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"github.com/warden/warden/internal/fault"
)

func TestClassSurvivesWrapping(t *testing.T) {
	cause := fault.NotFound.Of(fault.Job).New("no such job", "list them")
	err := fmt.Errorf("link: %w", cause)
	if got := fault.ClassOf(err); got != fault.NotFound.Of(fault.Job) {
		t.Errorf("class = %v", got)
	}
	if fault.Line(err) != "link: no such job; list them" {
		t.Errorf("line = %q", fault.Line(err))
	}
	for target, want := range map[error]bool{cause: true, fault.NotFound: true, fault.Job: true, fault.Invalid: false, fault.Container: false} {
		if errors.Is(err, target) != want {
			t.Errorf("errors.Is(%v) = %t", target, !want)
		}
	}
}

func TestErrorsWithoutAClass(t *testing.T) {
	for err, want := range map[error]fault.Kind{
		&fs.PathError{Op: "write", Err: syscall.ENOSPC}: fault.Exhausted,
		&fs.PathError{Op: "open", Err: syscall.ENOENT}:  fault.Internal,
		errors.New("not found"):                         fault.Internal,
	} {
		if got := fault.ClassOf(err).Kind; got != want {
			t.Errorf("%v is %s, want %s", err, got, want)
		}
	}
}
