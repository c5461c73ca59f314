package supervisor

import (
	"cmp"
	"context"
	"errors"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/proto"
)

// The most that a process's arguments and environment may hold together.
const (
	maxCommandBytes   = 1 << 20
	maxCommandStrings = 16384
)

// A Process is a job with an argv.
type Process struct {
	Request *proto.ExecRequest
	// Env and Dir are the image's, if the container has one.
	Env []string
	Dir string
	// Log stores the output in a log too. The process then waits only for those who
	// are following it.
	Log bool
	// Main, unless nil, makes this the container's main process, which is logged.
	Main *Service
	// Accepted, unless nil, is called once the request has passed its checks and
	// before anything is stored. Its error refuses the request.
	Accepted func() error
}

// Exec starts a process as job id, which must be new.
func (s *Supervisor) Exec(ctx context.Context, id uint32, p Process) (*Job, error) {
	req := p.Request
	description, err := p.describe()
	if err != nil {
		return nil, err
	}
	request := &initwire.Exec{
		Args: uint32(len(req.GetArgv())), Stdin: req.GetStdin(),
		Terminal: req.GetTerminal() != nil, TimeoutMillis: req.GetTimeoutMs(),
	}
	if request.Rows, request.Columns, err = terminalSize(req.GetTerminal().GetRows(), req.GetTerminal().GetColumns()); err != nil {
		return nil, err
	}
	if request.Service, err = p.Main.toWire(); err != nil {
		return nil, err
	}
	if err := s.need(ctx, p.features()...); err != nil {
		return nil, err
	}
	if p.Accepted != nil {
		if err := p.Accepted(); err != nil {
			return nil, err
		}
	}
	j := s.newJob(id, spec{Spool: initwire.Flow, Terminal: request.Terminal, Main: p.Main != nil, Logged: p.logged()})
	if j.Main && p.Main.AwaitReader {
		request.ReaderMillis = uint64(s.opts.ReaderWait.Milliseconds())
	} else if req.GetDiscardOutput() {
		j.Spool = initwire.Tail
	}
	limits := s.rlimits(req.GetRlimits(), true)
	request.Raisable = raisable(limits)
	err = j.start(ctx, request, &request.Launch, limits, description)
	if f, failed := errors.AsType[startFailure](err); failed {
		err = f.explain(attempt{program: req.GetArgv()[0], dir: p.dir(), user: cmp.Or(req.GetUser(), "vcap")})
	}
	if err != nil {
		return nil, err
	}
	if j.Logged {
		s.dropOldLogs()
	}
	return j, nil
}

func (p Process) logged() bool { return p.Log || p.Main != nil }

// features returns those that init needs for the process.
func (p Process) features() []compat.ID {
	ids := []compat.ID{feature.Processes}
	if p.Main != nil {
		ids = append(ids, feature.Supervision)
	}
	if p.logged() {
		ids = append(ids, feature.Logs)
	}
	return ids
}

// need refuses what an older init cannot serve.
func (s *Supervisor) need(ctx context.Context, ids ...compat.ID) error {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTime, errNoAnswer)
	defer cancel()
	if err := s.Ready(ctx); err != nil {
		return err
	}
	for _, id := range ids {
		if !s.features.Has(id) {
			return fault.Advise(feature.Unsupported(feature.Of(id), string(feature.Init)+" lacks it"),
				"the container is older than the feature; create a new one")
		}
	}
	return nil
}

// dir returns the working directory. Init takes a relative one from the user's home.
func (p Process) dir() string {
	dir := p.Request.GetDir()
	if path.IsAbs(dir) || p.Dir == "" {
		return dir
	}
	return path.Join("/", p.Dir, dir)
}

// describe returns the content of an [initwire.Exec]'s memfd.
func (p Process) describe() ([]byte, error) {
	req := p.Request
	if len(req.GetArgv()) == 0 || req.GetArgv()[0] == "" {
		return nil, fault.Invalid.Errorf("argv must begin with a program")
	}
	if n := len(req.GetArgv()) + len(p.Main.checkArgv()) + len(req.GetEnv()); n > maxCommandStrings {
		return nil, fault.Invalid.Errorf("argv and env have %d entries; the most is %d", n, maxCommandStrings)
	}
	env, err := p.environment()
	if err != nil {
		return nil, err
	}
	var description []byte
	for _, s := range slices.Concat([]string{req.GetUser(), p.dir()}, req.GetArgv(), p.Main.checkArgv(), env) {
		if strings.Contains(s, "\x00") {
			return nil, fault.Invalid.Errorf("%.64q holds a NUL byte, which no argument, variable, directory or user can", s)
		}
		if description = append(append(description, s...), 0); len(description) > maxCommandBytes {
			return nil, fault.Invalid.Errorf("argv and env are longer than %d bytes", maxCommandBytes)
		}
	}
	return description, nil
}

// environment merges the defaults, the image's and the request's. Init adds
// what depends on the user and on the container's files.
func (p Process) environment() ([]string, error) {
	defaults := []string{"PATH=" + initwire.ProcessPath}
	if p.Request.GetTerminal() != nil {
		defaults = append(defaults, "TERM=xterm")
	}
	var merged []string
	index := map[string]int{}
	for _, entry := range slices.Concat(defaults, p.Env, p.Request.GetEnv()) {
		name, _, valid := strings.Cut(entry, "=")
		if !valid || name == "" {
			return nil, fault.Invalid.Errorf("env entry %.64q is not KEY=VALUE", entry)
		}
		if i, seen := index[name]; seen {
			merged[i] = entry
		} else {
			index[name], merged = len(merged), append(merged, entry)
		}
	}
	return merged, nil
}

func terminalSize(rows, columns uint32) (uint16, uint16, error) {
	if max(rows, columns) > math.MaxUint16 {
		return 0, 0, fault.Invalid.Errorf("a terminal of %d rows and %d columns is too large; the most is %d of each", rows, columns, math.MaxUint16)
	}
	return uint16(rows), uint16(columns), nil
}
