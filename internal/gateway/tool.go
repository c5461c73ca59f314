package gateway

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/inittool"
	"github.com/warden/warden/proto"
)

const (
	maxPath = 4096
	// maxToolOutput bounds a listing, which is held in memory.
	maxToolOutput = 4 << 20
	maxComplaint  = 200
)

// errGarbled is the sandbox's doing: its root can interfere with a tool.
var errGarbled = fault.WrongState.Errorf("the file operation gave a malformed result")

// A toolRun is one of warden-init's tools at work in a sandbox. Reading from it
// gives the tool's output, and ends with [io.EOF] only if the tool succeeded.
type toolRun struct {
	*io.PipeReader
	job    uint32
	cancel context.CancelFunc
}

func (g *Gateway) execTool(s *sandbox, user string, args ...string) (job uint32, err error) {
	for _, arg := range args {
		if len(arg) > maxPath || strings.Contains(arg, "\x00") {
			return 0, fault.Invalid.Errorf("%.64q has a NUL or more than %d bytes", arg, maxPath)
		}
	}
	started, err := g.exec(s, &proto.ExecRequest{Argv: append([]string{inittool.Program}, args...), User: &user, Stdin: new(args[0] == inittool.Write)})
	return started.GetJobId(), asInvalid(err)
}

// startTool starts a tool, which the caller must close.
func (g *Gateway) startTool(ctx context.Context, s *sandbox, user string, args ...string) (*toolRun, error) {
	job, err := g.execTool(s, user, args...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	output, w := io.Pipe()
	go func() {
		var complaint []byte
		exit, err := s.attach(ctx, job, &client.Output{Stdout: w, Stderr: writerFunc(func(data []byte) error {
			complaint = append(complaint, data[:min(len(data), maxComplaint-len(complaint))]...)
			return nil
		})})
		if err == nil && exit.GetCode() != 0 {
			err = fault.WrongState.Errorf("the file operation ended with status %d: %q", exit.GetCode(), complaint)
		}
		if w.CloseWithError(err); exit == nil {
			g.abandon(s, job)
		}
	}()
	return &toolRun{output, job, cancel}, nil
}

// close kills the tool unless it has ended.
func (t *toolRun) close() {
	t.cancel()
	_ = t.Close()
}

// next returns a tool's next record, which must be an R or a failure.
func next[R inittool.Record](from io.Reader) (none R, err error) {
	record, err := inittool.ReadRecord(from)
	switch record := record.(type) {
	case R:
		return record, nil
	case *inittool.Failure:
		return none, record
	}
	if err == nil || errors.Is(err, inittool.ErrMalformed) {
		err = errGarbled
	}
	return none, err
}

// first is next for a record that must come.
func first[R inittool.Record](from io.Reader) (R, error) {
	record, err := next[R](from)
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // A lost connection wraps these.
		err = errGarbled
	}
	return record, err
}

// entries reads a tool's output to its end.
func (t *toolRun) entries() (entries []*inittool.Entry, err error) {
	limited := &io.LimitedReader{R: t, N: maxToolOutput}
	for {
		entry, err := next[*inittool.Entry](limited)
		switch {
		case limited.N == 0:
			return nil, fault.Invalid.Errorf("the listing is over the limit of %d bytes: ask for less depth", maxToolOutput)
		case err == io.EOF: //nolint:errorlint // A lost connection wraps it.
			return entries, nil
		case err != nil:
			return nil, err
		}
		entries = append(entries, entry)
	}
}

func (g *Gateway) runTool(ctx context.Context, s *sandbox, user string, args ...string) ([]*inittool.Entry, error) {
	t, err := g.startTool(ctx, s, user, args...)
	if err != nil {
		return nil, err
	}
	defer t.close()
	return t.entries()
}

func only(entries []*inittool.Entry, err error) (*inittool.Entry, error) {
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 {
		return nil, errGarbled
	}
	return entries[0], nil
}
