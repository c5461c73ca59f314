package firewall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/coreos/go-iptables/iptables"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/sigmask"
)

// errHung marks a command that was given up on. It may yet have had its effect.
var errHung = errors.New("did not finish in time")

// tools runs the iptables programs, each under a deadline.
type tools struct {
	timeout     time.Duration
	restorePath string
	savePath    string
	restorers   *standby
	legacy      bool
	library     *iptables.IPTables
	libraryBusy chan struct{} // holds a token while the library runs a command
}

func findTools(ctx context.Context, timeout time.Duration) (*tools, error) {
	t := &tools{timeout: timeout, libraryBusy: make(chan struct{}, 1)}
	path, err := lookPath("iptables")
	if err != nil {
		return nil, err
	}
	if t.restorePath, err = lookPath("iptables-restore"); err != nil {
		return nil, err
	}
	if t.savePath, err = lookPath("iptables-save"); err != nil {
		return nil, err
	}
	t.restorers = &standby{path: t.restorePath, args: []string{"--noflush", "--wait"}}
	version, err := t.run(ctx, "", t.restorePath, "--version")
	if err != nil {
		return nil, err
	}
	t.legacy = !strings.Contains(version, "nf_tables")
	return t, t.withLibrary(ctx, func() (err error) {
		t.library, err = iptables.New(iptables.Path(path), iptables.Timeout(max(1, int(timeout.Seconds()))))
		return err
	})
}

func lookPath(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fault.New(program+" is not in PATH", "install the iptables package, and have /usr/sbin in PATH")
	}
	return path, nil
}

// save reads the chains that iptables-save shows.
func (t *tools) save(ctx context.Context) (ruleset, error) {
	text, err := t.run(ctx, "", t.savePath)
	return parseSave(text), err
}

// list adds chains to a ruleset, reading no others, with one command a table.
func (t *tools) list(ctx context.Context, chains []chain, into ruleset) error {
	requests := batch{}
	for _, c := range chains {
		requests.edit("-S", c, "")
		into[c] = []string{unreadable}
	}
	for table, part := range requests {
		text, err := t.run(ctx, batch{table: part}.String(), t.restorePath, "--noflush", "--wait")
		if errors.Is(err, errHung) {
			return err
		}
		// It also fails if someone has put a native rule into one of these chains.
		maps.Copy(into, parseSave("*"+table+"\n"+text))
	}
	return nil
}

// restore applies a batch, if it holds anything.
func (t *tools) restore(ctx context.Context, b batch) error {
	if len(b) == 0 {
		return nil
	}
	c, err := t.restorers.take()
	if err != nil {
		return fmt.Errorf("iptables-restore: %w", err)
	}
	_, err = t.finish(ctx, c, b.String())
	return err
}

func (t *tools) hook(ctx context.Context, h hook) error {
	return t.withLibrary(ctx, func() error {
		return t.library.Insert(h.from.table, h.from.name, 1, strings.Fields(h.rule())...)
	})
}

func (t *tools) run(ctx context.Context, input, path string, args ...string) (string, error) {
	c, err := startCommand(path, args...)
	if err != nil {
		return "", fmt.Errorf("%s: %w", filepath.Base(path), err)
	}
	return t.finish(ctx, c, input)
}

func (t *tools) finish(ctx context.Context, c *command, input string) (string, error) {
	// Loading every rule of a full host takes longer than any one request.
	timeout := t.timeout + time.Duration(strings.Count(input, "\n"))*time.Millisecond
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errHung)
	defer cancel()

	program := filepath.Base(c.cmd.Path)
	switch err := c.finish(ctx, input); {
	case err == nil:
		return c.stdout.String(), nil
	case ctx.Err() != nil:
		return "", interrupted(ctx, program)
	case c.stderr.Len() > 0:
		return "", fmt.Errorf("%s: %w: %.400s", program, err, strings.Join(strings.Fields(c.stderr.String()), " "))
	default:
		return "", fmt.Errorf("%s: %w", program, err)
	}
}

// withLibrary runs a call that cannot be cancelled. One that hangs is left
// behind, and no other starts until it has returned.
func (t *tools) withLibrary(ctx context.Context, call func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, t.timeout, errHung)
	defer cancel()
	select {
	case t.libraryBusy <- struct{}{}:
	case <-ctx.Done():
		return interrupted(ctx, "iptables")
	}
	result := make(chan error, 1)
	go func() {
		result <- sigmask.Blocked(call)
		<-t.libraryBusy
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return interrupted(ctx, "iptables")
	}
}

func interrupted(ctx context.Context, program string) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, errHung) {
		return fault.Advise(fault.Unavailable.Of(fault.Network).Errorf("%s %w", program, cause), "see whether another program holds /run/xtables.lock, then try again")
	}
	return fmt.Errorf("%s: %w", program, cause)
}
