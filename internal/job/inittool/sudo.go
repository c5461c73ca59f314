package inittool

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/warden/warden/internal/job/initwire"
)

// A sudoCommand is a command line of sudo.
type sudoCommand struct {
	user                         string
	keepEnv, login, shell, check bool
	// env holds the assignments that precede the command.
	env, argv []string
}

// sudo stands in for sudo in an image that has none. It returns only on failure.
func sudo(args []string) error {
	c, err := parseSudo(args)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("setuid programs do not work in this container")
	}
	if c.check && len(c.argv) == 0 {
		os.Exit(0)
	}
	users := &database{path: passwdFile}
	target := users.find(nameColumn, c.user)
	if id, numeric := strings.CutPrefix(c.user, "#"); numeric {
		target = users.find(idColumn, id)
	}
	if target == nil {
		return errors.New("unknown user " + c.user)
	}
	c.setEnvironment(target, users.name(uint32(os.Getuid())))
	if err := become(target); err != nil {
		return err
	}
	if c.login {
		_ = os.Chdir(target[homeColumn]) // As at a login, a missing home is no reason to refuse.
	}
	argv := c.commandLine(cmp.Or(target[shellColumn], "/bin/sh"))
	return pathError("run", argv[0], syscall.Exec(lookPath(argv[0]), argv, os.Environ()))
}

var longSudoOptions = map[string]string{
	"--user": "-u", "--preserve-env": "-E", "--login": "-i", "--shell": "-s", "--set-home": "-H",
	"--non-interactive": "-n", "--stdin": "-S", "--validate": "-v", "--reset-timestamp": "-k",
}

func parseSudo(args []string) (sudoCommand, error) {
	c := sudoCommand{user: "root"}
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		option := cmp.Or(longSudoOptions[args[0]], args[0])
		if args = args[1:]; option == "--" {
			break
		}
		if user, given := strings.CutPrefix(option, "--user="); given {
			option = "-u" + user
		}
		letters, user, namesUser := strings.Cut(option[1:], "u")
		if strings.Trim(letters, "EHSiknsv") != "" {
			return c, errors.New("this image has only a stand-in for sudo, which lacks the option " + option)
		}
		c.keepEnv, c.check = c.keepEnv || strings.Contains(letters, "E"), c.check || strings.ContainsAny(letters, "kv")
		c.login, c.shell = c.login || strings.Contains(letters, "i"), c.shell || strings.Contains(letters, "s")
		if namesUser && user == "" && len(args) > 0 {
			user, args = args[0], args[1:]
		}
		if namesUser {
			c.user = user
		}
	}
	for len(args) > 0 && strings.IndexByte(args[0], '=') > 0 {
		c.env, args = append(c.env, args[0]), args[1:]
	}
	if c.argv = args; len(args) == 0 && !c.login && !c.shell && !c.check {
		return c, errors.New("usage: sudo [-EHins] [-u USER] [NAME=VALUE...] COMMAND")
	}
	return c, nil
}

func (c sudoCommand) setEnvironment(target []string, caller string) {
	env := []string{
		"HOME=" + target[homeColumn], "USER=" + target[nameColumn], "LOGNAME=" + target[nameColumn], "SHELL=" + target[shellColumn],
		"SUDO_USER=" + caller, "SUDO_UID=" + strconv.Itoa(os.Getuid()), "SUDO_GID=" + strconv.Itoa(os.Getgid()),
	}
	if !c.keepEnv {
		for _, entry := range os.Environ() {
			if name, _, _ := strings.Cut(entry, "="); name == "TERM" || name == "LANG" || strings.HasPrefix(name, "LC_") {
				env = append(env, entry)
			}
		}
		env = append(env, "PATH="+initwire.ProcessPath)
		os.Clearenv()
	}
	for _, entry := range append(env, c.env...) {
		name, value, _ := strings.Cut(entry, "=")
		_ = os.Setenv(name, value) // fails only for a name that no entry can have
	}
}

func (c sudoCommand) commandLine(shell string) []string {
	if !c.login && !c.shell {
		return c.argv
	}
	argv := []string{shell}
	if c.login {
		argv = append(argv, "-l")
	}
	if len(c.argv) > 0 {
		argv = append(append(argv, "-c", `"$@"`, shell), c.argv...)
	}
	return argv
}

func become(target []string) error {
	uid, gid, err := idsOf(target)
	if err != nil {
		return err
	}
	groups := []int{gid}
	for _, group := range (&database{path: groupFile}).all() {
		if id, err := strconv.Atoi(group[idColumn]); err == nil && slices.Contains(strings.Split(group[membersColumn], ","), target[nameColumn]) {
			groups = append(groups, id)
		}
	}
	return errors.Join(syscall.Setgroups(groups), syscall.Setgid(gid), syscall.Setuid(uid))
}

// lookPath returns the program's path, or one that exec will not find.
func lookPath(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return filepath.Join(dir, name)
		}
	}
	return ""
}
