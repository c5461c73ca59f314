package fault_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/warden/warden/internal/fault"
)

func TestAdviceTravelsBesideTheText(t *testing.T) {
	inner := fault.Advise(fs.ErrPermission, "run as root")
	wrapped := fmt.Errorf("open depot: %w", inner)
	for name, c := range map[string]struct {
		err                error
		text, advice, line string
	}{
		"none":      {fs.ErrPermission, "permission denied", "", "permission denied"},
		"advised":   {inner, "permission denied", "run as root", "permission denied; run as root"},
		"wrapped":   {wrapped, "open depot: permission denied", "run as root", "open depot: permission denied; run as root"},
		"outermost": {fault.Advise(inner, "use sudo"), "permission denied", "use sudo", "permission denied; use sudo"},
		"joined":    {errors.Join(nil, inner), "permission denied", "run as root", "permission denied; run as root"},
	} {
		if text, advice, line := c.err.Error(), fault.Advice(c.err), fault.Line(c.err); text != c.text || advice != c.advice || line != c.line {
			t.Errorf("%s: got %q, %q, %q; want %q, %q, %q", name, text, advice, line, c.text, c.advice, c.line)
		}
		if !errors.Is(c.err, fs.ErrPermission) {
			t.Errorf("%s: the cause is lost", name)
		}
	}
	if got := fault.Advice(nil); got != "" {
		t.Errorf("nil has the advice %q", got)
	}
}

func TestNewMakesASentinel(t *testing.T) {
	sentinel := fault.New("unknown handle", "see the list")
	if err := fmt.Errorf("info: %w", sentinel); !errors.Is(err, sentinel) || fault.Line(err) != "info: unknown handle; see the list" {
		t.Errorf("got %q", fault.Line(err))
	}
	if errors.Is(sentinel, fault.New("unknown handle", "see the list")) {
		t.Error("two errors with the same words are the same error")
	}
}
