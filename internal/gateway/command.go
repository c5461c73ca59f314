package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/gateway/envd"
	"github.com/warden/warden/proto"
)

// A command is a process that a customer started. It has a label while it runs.
type command struct {
	job uint32

	PID      uint32            `json:"pid"`
	Terminal bool              `json:"terminal,omitzero"`
	Tag      *string           `json:"tag,omitzero"`
	Program  string            `json:"program"`
	Args     []string          `json:"args,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Dir      *string           `json:"dir,omitzero"`
}

const (
	maxTag = 256
	// These bound what is listed of a command that is too large for its label.
	maxShownArgs, maxShownText = 8, 200
)

func (c command) label() (*proto.Label, error) {
	key := jobLabel(commandLabel, c.job)
	if whole, err := jsonLabel(key, "the command", c); err == nil {
		return whole, nil
	}
	shorten := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxShownText)], "") }
	c.Program, c.Env, c.Dir, c.Args = shorten(c.Program), nil, nil, slices.Clone(c.Args[:min(len(c.Args), maxShownArgs)])
	for i, arg := range c.Args {
		c.Args[i] = shorten(arg)
	}
	return jsonLabel(key, "the command", c)
}

// commands returns those that run, oldest first.
func (s *sandbox) commands() (running []command) {
	for _, job := range s.labelledJobs(commandLabel) {
		c := command{job: job}
		if slices.Contains(s.info.GetJobIds(), uint64(job)) && readLabel(s.info.GetLabels(), jobLabel(commandLabel, job), &c) == nil {
			running = append(running, c)
		}
	}
	return running
}

func (s *sandbox) findCommand(selector *envd.Selector) (command, error) {
	for _, c := range s.commands() {
		if c.PID == selector.GetPid() || selector.GetTag() != "" && c.Tag != nil && *c.Tag == selector.GetTag() {
			return c, nil
		}
	}
	if selector.GetTag() != "" {
		return command{}, fault.NotFound.Errorf("no running command has the tag %.64q", selector.GetTag())
	}
	return command{}, fault.NotFound.Errorf("no running command has the pid %d", selector.GetPid())
}

// execRequest translates a request. Its deadline is the command's, as in E2B.
func (v *visit) execRequest(ctx context.Context, request *envd.StartRequest) *proto.ExecRequest {
	process := request.GetProcess()
	exec := &proto.ExecRequest{
		Argv: append([]string{process.GetCmd()}, process.GetArgs()...), User: &v.user, Stdin: new(!isFalse(request.Stdin)),
	}
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": v.id, "E2B_TEMPLATE_ID": v.Template}
	maps.Copy(env, v.env)
	maps.Copy(env, process.GetEnvs())
	for _, name := range slices.Sorted(maps.Keys(env)) {
		exec.Env = append(exec.Env, name+"="+env[name])
	}
	if dir := process.GetCwd(); dir == "~" || strings.HasPrefix(dir, "~/") {
		exec.Dir = new(path.Join(cmp.Or(map[string]string{"root": "/root"}[v.user], "/home/"+v.user), dir[1:]))
	} else if dir != "" {
		exec.Dir = &dir
	}
	if request.Pty != nil {
		exec.Terminal = terminalSize(request.GetPty())
	}
	if deadline, limited := ctx.Deadline(); limited {
		exec.TimeoutMs = new(uint64(max(time.Until(deadline).Milliseconds(), 1)))
	}
	return exec
}

func terminalSize(t *envd.Terminal) *proto.TerminalSize {
	return &proto.TerminalSize{Rows: new(t.GetSize().GetRows()), Columns: new(t.GetSize().GetCols())}
}

func (g *Gateway) startCommand(ctx context.Context, v *visit, request *envd.StartRequest, to *stream[envd.ProcessUpdate]) error {
	process := request.GetProcess()
	if len(request.GetTag()) > maxTag {
		return fault.Invalid.Errorf("the tag is over the limit of %d bytes", maxTag)
	}
	if err := cmp.Or(checkEnv(process.GetEnvs()), v.roomForJob()); err != nil {
		return err
	}
	exec := v.execRequest(ctx, request)
	started, err := g.exec(v.sandbox, exec)
	// The SDKs always ask for bash, which small images lack.
	if errors.Is(err, client.ErrNotFound) && errors.Is(err, client.ErrAboutProgram) && exec.Argv[0] == "/bin/bash" {
		exec.Argv[0] = "/bin/sh"
		started, err = g.exec(v.sandbox, exec)
	}
	if err != nil {
		return asInvalid(err)
	}
	c := command{
		job: started.GetJobId(), PID: cmp.Or(started.GetPid(), started.GetJobId()), Terminal: request.Pty != nil, Tag: request.Tag,
		Program: process.GetCmd(), Args: process.GetArgs(), Env: process.GetEnvs(),
	}
	if process.GetCwd() != "" {
		c.Dir = process.Cwd
	}
	record, err := c.label()
	if err == nil {
		err = v.setLabel(g.lifetime, record)
	}
	if err != nil {
		go g.abandon(v.sandbox, c.job)
		return err
	}
	out := &client.Output{Keep: true}
	exit, err := v.relay(ctx, c, out, to)
	if out.Stdout, out.Stderr = nil, nil; exit == nil {
		go g.drain(v.sandbox, c.job, out)
		return err
	}
	go g.retire(v.sandbox, c.job, out)
	return v.sendEnd(ctx, exit, to)
}

// connectCommand follows a command from now on.
func (g *Gateway) connectCommand(ctx context.Context, v *visit, request *envd.SelectRequest, to *stream[envd.ProcessUpdate]) error {
	c, err := v.findCommand(request.GetProcess())
	if err != nil {
		return err
	}
	out := &client.Output{Keep: true, NoWait: true}
	if _, err := v.attach(ctx, c.job, out); err != nil {
		return err
	}
	out.NoWait = false
	exit, err := v.relay(ctx, c, out, to)
	if err != nil {
		return err
	}
	return v.sendEnd(ctx, exit, to)
}

func listCommands(_ context.Context, v *visit, _ *envd.Empty) (*envd.ProcessList, error) {
	list := &envd.ProcessList{}
	for _, c := range v.commands() {
		list.Processes = append(list.Processes, &envd.ProcessList_Process{
			Pid: c.PID, Tag: c.Tag, Config: &envd.Command{Cmd: c.Program, Args: c.Args, Envs: c.Env, Cwd: c.Dir},
		})
	}
	return list, nil
}
