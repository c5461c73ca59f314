package dea

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const (
	vcap           = "vcap"
	home           = "/home/vcap"
	beforeStopFile = home + "/.before_stop"
	// maxFile bounds what is read of a droplet's own files.
	maxFile = 1 << 20

	asVcap, asRoot = false, true
)

// The scripts are POSIX, for a rootfs without bash. An image's own /app stays.
const prepareScript = `set -e
cd ` + home + `
mkdir -p app logs tmp
chown vcap:vcap app logs tmp
rmdir /app 2>/dev/null || true
[ -d /app ] && [ ! -L /app ] || ln -sfn ` + home + `/app /app
`

// quote makes text one word that the shell expands no further.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// shellPath expands to the shell that the server runs scripts with.
const shellPath = `"${BASH:-/bin/sh}"`

func (l *launch) hookScript(hook string) string { return "umask 077; " + l.bypassShell(hook) }

func storeScript(path, content string) string {
	return "umask 077; printf %s " + quote(content) + " >" + quote(path)
}

// startScript runs command in app/, or in the home directory if the droplet put
// nothing in app/. With no command it runs ./startup.
func (l *launch) startScript(command string) string {
	if command == "" {
		return l.bypassShell("exec ./startup")
	}
	return `warden_dir=` + home + `; [ -z "$(command -p ls -A app)" ] || warden_dir=$warden_dir/app
umask 077
for warden_profile in "$warden_dir"/.profile.d/*.sh; do
	[ ! -r "$warden_profile" ] || . "$warden_profile"
done
cd "$warden_dir" || exit
exec ` + quote(l.shell) + ` -c ` + quote(l.bypassShell(command))
}

// A scriptError is a script's status other than 0.
type scriptError struct {
	status uint32
	reason string
	output string
}

func (e *scriptError) Error() string { return e.reason }

func newScriptError(exit *proto.ExitStatus, info *proto.InfoResponse, output string) error {
	return fault.WrongState.Of(fault.Program).Wrap(&scriptError{exit.GetCode(), reason(exit, info), output[max(0, len(output)-outputTail):]})
}

// exec runs a program in the home directory and returns what it printed.
func (i *Instance) exec(ctx context.Context, variables []string, argv ...string) (string, error) {
	return i.runProcess(ctx, &proto.ExecRequest{Argv: argv, Env: variables, Dir: new(home)})
}

// runProcess runs a program in the instance's container and returns what it printed.
func (i *Instance) runProcess(ctx context.Context, request *proto.ExecRequest) (string, error) {
	request.Handle = &i.Handle
	job, err := i.server.Exec(ctx, request)
	if err != nil {
		return "", err
	}
	stdout, stderr := &tail{limit: maxFile}, &tail{limit: outputTail}
	exit, err := i.server.Attach(ctx, i.Handle, job, &client.Output{Stdout: stdout, Stderr: stderr})
	if err != nil {
		return "", err
	}
	if exit.GetCode() != 0 {
		info, _ := i.info(ctx) // without the container's events, the status is the reason
		return "", newScriptError(exit, info, stdout.String()+stderr.String())
	}
	return stdout.String(), nil
}

// output runs a script and returns what it printed.
func (i *Instance) output(ctx context.Context, script string, privileged bool) (string, error) {
	result, err := i.server.Run(ctx, &proto.RunRequest{Handle: &i.Handle, Script: &script, Privileged: &privileged})
	if err != nil {
		return "", err
	}
	if status := result.GetExitStatus(); status != 0 {
		return "", newScriptError(&proto.ExitStatus{Code: &status}, result.GetInfo(), result.GetStdout()+result.GetStderr())
	}
	return result.GetStdout(), nil
}

func (i *Instance) run(ctx context.Context, script string, privileged bool) error {
	_, err := i.output(ctx, script, privileged)
	return err
}

// readFile reads a file of the droplet, without the byte order mark that some editors add.
func (i *Instance) readFile(ctx context.Context, path string) (text string, found bool, err error) {
	const absent = 44
	text, err = i.output(ctx, fmt.Sprintf("[ -f %s ] || exit %d\nhead -c %d <%[1]s", quote(path), absent, maxFile), asVcap)
	if script, ok := errors.AsType[*scriptError](err); ok && script.status == absent {
		return "", false, nil
	} else if err != nil {
		return "", false, fmt.Errorf("read %s: %w", path, err)
	}
	return strings.TrimPrefix(text, "\ufeff"), true, nil
}

// readKey returns one value of a YAML file, or "" if the file or key is absent.
func (i *Instance) readKey(ctx context.Context, path, key string) (value string, err error) {
	text, _, err := i.readFile(ctx, path)
	if err != nil {
		return "", err
	}
	var keys map[string]yaml.Node
	if err = yaml.Unmarshal([]byte(text), &keys); err == nil {
		if node, ok := keys[key]; ok {
			err = node.Decode(&value)
		}
	}
	if err != nil {
		return "", fault.Invalid.Of(fault.File).Errorf("read %s from %s: %w", key, path, err)
	}
	return value, nil
}

// webProcess returns the command of a Procfile's "web:" line.
func webProcess(procfile string) string {
	for line := range strings.Lines(procfile) {
		if process, command, _ := strings.Cut(line, ":"); strings.TrimSpace(process) == "web" {
			return strings.TrimSpace(command)
		}
	}
	return ""
}
