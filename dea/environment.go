package dea

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
)

// variables returns the instance's variables and, over them, the user's.
func (l *launch) variables() []string {
	if l.app.isImage() {
		return append([]string{fmt.Sprint("PORT=", l.containerPort), fmt.Sprint("CF_INSTANCE_INDEX=", l.Index)}, l.app.Env...)
	}
	return append([]string{
		"HOME=" + home + "/app",
		"TMPDIR=" + home + "/tmp",
		fmt.Sprint("PORT=", l.containerPort),
		fmt.Sprint("VCAP_APP_PORT=", l.containerPort),
		fmt.Sprint("VCAP_CONSOLE_PORT=", l.ConsolePort),
		fmt.Sprint("CF_INSTANCE_INDEX=", l.Index),
	}, l.app.Env...)
}

// readEnvironment learns the container's shell, and the variables that the server
// gives a process, such as the image's.
func (l *launch) readEnvironment(ctx context.Context) (err error) {
	if l.shell, err = l.output(ctx, "printf %s "+shellPath, asVcap); err != nil {
		return err
	}
	block, err := l.exec(ctx, nil, l.shell, "-c", "command -p cat /proc/$$/environ; exit")
	if err != nil {
		return fmt.Errorf("read the container's environment: %w", err)
	}
	l.inherited = strings.FieldsFunc(block, func(r rune) bool { return r == 0 })
	return nil
}

// withVariables returns a script that runs another in a new shell, with no input
// and with the variables that Exec would give it.
func (l *launch) withVariables(script string) string {
	exports := "unset LANG\n" // a script's, which may name a locale that is absent
	for _, variable := range slices.Concat(l.inherited, l.variables()) {
		if hasShellName(variable) {
			exports += "export " + quote(variable) + "\n"
		}
	}
	return exports + "exec " + l.envPrefix() + quote(l.shell) + " -c " + quote(script) + " </dev/null\n"
}

// envPrefix returns the start of a command that sets the variables which a shell
// cannot, such as log.level. It is empty if there are none.
func (l *launch) envPrefix() string {
	prefix := ""
	for _, variable := range slices.DeleteFunc(slices.Concat(l.inherited, l.variables()), hasShellName) {
		prefix += quote(variable) + " "
	}
	if prefix == "" {
		return ""
	}
	return `"$(command -pv env)" -- ` + prefix
}

// bypassShell makes a command that runs one program hand it the variables whose
// names are not a shell's. Bash passes these on, but dash and ash drop them.
func (l *launch) bypassShell(command string) string {
	prefix := l.envPrefix()
	program := strings.TrimPrefix(strings.TrimSpace(command), "exec ")
	if prefix == "" || path.Base(l.shell) == "bash" || !runsOneProgram(program) {
		return command
	}
	return "exec " + prefix + program
}

// runsOneProgram reports whether a command would do the same as arguments of env.
// It says no when in doubt.
func runsOneProgram(command string) bool {
	words := strings.Fields(command)
	return len(words) > 0 && !strings.ContainsAny(words[0], "=#!:<>") &&
		!slices.Contains([]string{".", "cd", "command", "eval", "exit", "export", "set", "source", "trap", "ulimit", "umask", "wait"}, words[0]) &&
		!strings.ContainsAny(strings.ReplaceAll(command, ">&", ""), ";&|()\n")
}

func hasShellName(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return name != "" && strings.Trim(name, letters+digits+"_") == "" && !strings.Contains(digits, name[:1])
}
