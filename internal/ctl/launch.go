package ctl

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

func (s *session) refineLaunch(c *requestCommand, request *proto.LaunchRequest) {
	c.Use += " [HANDLE] [flags] [-- ARG...]"
	c.Long = c.Short + `.

It runs the image's entrypoint and command as the image's user, and returns once
that main process runs. The arguments replace the command. The container stops
when the process ends for good. It is never reaped, and survives a reboot.

With --attach the status is the process's, as with exec.`
	flags := c.Flags()
	request.Create = &proto.CreateRequest{}
	s.refineCreate(c, request.Create)
	terminal := flags.BoolP("tty", "t", false, "run on a terminal")
	detach := flags.BoolP("detach", "d", false, "return once the process runs, even with -i")
	envFiles := flags.StringArray("env-file", nil, "read KEY=VALUE lines from `FILE`; repeatable")
	bindMainFlags(flags, request)

	createRest := c.rest
	c.rest = func(arguments []string) error {
		if dash := flags.ArgsLenAtDash(); dash >= 0 {
			arguments, request.Args = arguments[:dash], append(request.Args, arguments[dash:]...)
		}
		if len(arguments) > 0 && request.Create.Handle == nil {
			request.Create.Handle, arguments = &arguments[0], arguments[1:]
		}
		if err := noneLeft(arguments); err != nil {
			return errors.New(err.Error() + "; a command goes after --")
		}
		return createRest(nil)
	}
	c.perform = func(ctx context.Context) error {
		var env []string
		for _, path := range *envFiles {
			lines, err := readEnvFile(path)
			if err != nil {
				return err
			}
			env = append(env, lines...)
		}
		if *detach {
			request.Attach = nil
		}
		request.Env = inherited(slices.Concat(env, request.Env))
		request.Terminal, request.Env = s.withTerminal(*terminal, request.Terminal, request.Env)
		return s.launch(ctx, request)
	}
}

// bindMainFlags gives a Launch's fields the spellings that Docker users know.
func bindMainFlags(flags *pflag.FlagSet, request *proto.LaunchRequest) {
	for _, alias := range []struct{ name, letter, of string }{
		{"rm", "", "remove"}, {"workdir", "", "dir"}, {"interactive", "i", "attach"},
		{"health-cmd", "", "health.command"}, {"health-retries", "", "health.retries"},
	} {
		long := flags.Lookup(alias.of)
		flags.VarPF(long.Value, alias.name, alias.letter, long.Usage).NoOptDefVal = long.NoOptDefVal
	}
	for _, name := range []string{"interval", "timeout", "start_period"} {
		long := flags.Lookup("health." + name + "_ms")
		flags.Func("health-"+name, long.Usage, func(text string) error {
			milliseconds, err := inUnits(time.Millisecond)(text)
			if err != nil {
				return err
			}
			return long.Value.Set(strconv.FormatUint(milliseconds, 10))
		})
	}
	flags.BoolFunc("no-healthcheck", "turn the image's health check off", func(string) error { return flags.Set("health.command", "") })
	flags.Lookup("restart").Value = restartFlag{request}
	for _, prefix := range []string{"args", "remove", "workdir", "interactive", "detach", "health.", "terminal.", "max_restarts", "grace_time", "never_reap", "keep"} {
		hideFlags(flags, prefix)
	}
}

type restartFlag struct{ request *proto.LaunchRequest }

func (restartFlag) String() string { return "" }
func (restartFlag) Type() string   { return "POLICY" }

func (f restartFlag) Set(text string) error {
	name, limit, limited := strings.Cut(strings.ReplaceAll(strings.ToUpper(text), "-", "_"), ":")
	if name == "UNLESS_STOPPED" { // A client's Stop outlasts a reboot anyway.
		name = "ALWAYS"
	}
	number, known := proto.MainProcess_Restart_value[name]
	policy := proto.MainProcess_Restart(number)
	n, err := strconv.ParseUint(limit, 10, 32)
	if !known || limited && (err != nil || policy != proto.MainProcess_ON_FAILURE) {
		return errors.New("want no, on-failure, on-failure:COUNT or always")
	}
	if f.request.Restart = &policy; limited {
		f.request.MaxRestarts = new(uint32(n))
	}
	return nil
}

func (s *session) launch(ctx context.Context, request *proto.LaunchRequest) error {
	response, err := ask[*proto.LaunchResponse](ctx, s, request)
	switch {
	case request.GetAttach() && err == nil:
		return s.attachToMain(ctx, request, response)
	case request.GetAttach():
		return withShellStatus(err)
	case err != nil:
		return err
	case !s.json:
		response.ContainerId, response.JobId = nil, nil // as create prints it
	}
	return s.printResponse(response)
}

func (s *session) attachToMain(ctx context.Context, request *proto.LaunchRequest, launched *proto.LaunchResponse) error {
	s.containerID = launched.GetContainerId()
	// A signal that comes now is for the process.
	host, err := s.host(context.WithoutCancel(ctx), launched.GetHandle())
	if err != nil {
		return err
	}
	j := &job{host: host, handle: launched.GetHandle(), id: launched.GetJobId()}
	return s.forwardingSignals(ctx, j, func(ctx context.Context) error {
		a := attachment{input: true, terminal: request.Terminal != nil}
		if request.GetRemove() {
			// The server does this too, but the handle should be free for the next command.
			a.ended = func() {
				if err := host.Destroy(ctx, j.handle); err != nil && !errors.Is(err, client.ErrUnknownHandle) {
					s.notef("wardenctl: %s is not destroyed yet: %v", quoteWord(j.handle), err)
				}
			}
		}
		return s.attach(ctx, j, a)
	})
}
