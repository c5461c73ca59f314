package dea

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

const (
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

// execShell hands over to a shell that has not read its script from standard
// input, as a job's does: a command that reads would swallow the rest.
func execShell(command string) string {
	return `exec "${BASH:-/bin/sh}" -c ` + quote(command) + " </dev/null\n"
}

func hookScript(environment, hook string) string {
	return environment + "umask 077\n" + execShell(hook)
}

func storeScript(path, content string) string {
	return "umask 077; printf %s " + quote(content) + " >" + quote(path)
}

// startScript runs command in app/, or in the home directory if the droplet put
// nothing in app/. With no command it runs ./startup.
func startScript(environment, command string) string {
	if command == "" {
		return environment + "exec ./startup </dev/null\n"
	}
	return `warden_dir=` + home + `; [ -z "$(ls -A app)" ] || warden_dir=$warden_dir/app
` + environment + `umask 077
for warden_profile in "$warden_dir"/.profile.d/*.sh; do
	[ ! -r "$warden_profile" ] || . "$warden_profile"
done </dev/null
cd "$warden_dir" || exit
` + execShell(command)
}

// exports returns the script that sets the app's variables: the image's, the
// instance's, and over them the user's.
func (l *launch) exports(ctx context.Context) (string, error) {
	var script strings.Builder
	if err := l.writeImageEnvironment(ctx, &script); err != nil {
		return "", err
	}
	for _, variable := range append([]string{
		"HOME=" + home + "/app",
		"TMPDIR=" + home + "/tmp",
		fmt.Sprint("PORT=", l.Port),
		fmt.Sprint("VCAP_APP_PORT=", l.Port),
		fmt.Sprint("VCAP_CONSOLE_PORT=", l.ConsolePort),
		fmt.Sprint("CF_INSTANCE_INDEX=", l.Index),
	}, l.app.Env...) {
		script.WriteString("export " + quote(variable) + "\n")
	}
	return script.String(), nil
}

// writeImageEnvironment asks a process, since scripts do not get an image's variables.
func (l *launch) writeImageEnvironment(ctx context.Context, script *strings.Builder) error {
	if !feature.IsImage(l.app.Rootfs) {
		return nil
	}
	job, err := l.server.Exec(ctx, &proto.ExecRequest{Handle: &l.Handle, Argv: []string{"/bin/sh", "-c", "export -p"}, Dir: new(home)})
	if err != nil {
		return err
	}
	exports := &tail{limit: maxFile}
	exit, err := l.server.Attach(ctx, l.Handle, job, &client.Output{Stdout: exports})
	if err == nil && (exit.GetCode() != 0 || exit.GetSignal() != 0 || len(exports.String()) >= maxFile) {
		err = errors.New("cannot read the image's environment")
	}
	script.WriteString(exports.String())
	return err
}

// A scriptError is a script's status other than 0.
type scriptError struct {
	status uint32
	reason string
	output string
}

func (e *scriptError) Error() string { return e.reason }

// output runs a script and returns what it printed.
func (i *Instance) output(ctx context.Context, script string, privileged bool) (string, error) {
	result, err := i.server.Run(ctx, &proto.RunRequest{Handle: &i.Handle, Script: &script, Privileged: &privileged})
	if err != nil {
		return "", err
	}
	if status := result.GetExitStatus(); status != 0 {
		output := result.GetStdout() + result.GetStderr()
		return "", &scriptError{status, reason(&proto.ExitStatus{Code: &status}, result.GetInfo()), output[max(0, len(output)-outputTail):]}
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
		return "", fmt.Errorf("read %s from %s: %w", key, path, err)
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
