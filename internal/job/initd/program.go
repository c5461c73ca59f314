package initd

import (
	"bytes"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// A program is what a job runs. Every string in it ends with NUL.
type program struct {
	user account
	// paths are tried in turn, as are dirs.
	paths, dirs []string
	args, env   []string
	// raisable is [initwire.Exec.Raisable].
	raisable uint16
}

const nul = "\x00"

// startShell forks a shell that reads the script from the memfd.
func (j *job) startShell(m *initwire.Spawn, script int) failure {
	user := vcap(m.UID)
	if m.Privileged {
		user = root()
	}
	shell := "/bin/bash"
	if unix.Access(shell, unix.X_OK) != nil {
		shell = "/bin/sh"
	}
	command := []string{shell + nul}
	stdio := [3]int{none, none, none}
	defer closeAll(stdio[1:])
	if err := j.openOutput(&stdio); err != nil {
		return failAt(initwire.StepStdio, err)
	}
	stdio[0] = script
	return j.fork(&program{
		user: user, paths: command, args: command, dirs: user.dirs(),
		env: scriptEnvironment(user, m.Lang),
	}, stdio, false)
}

// withProgram has use start the process that the memfd describes, or its health check.
func (d *daemon) withProgram(m *initwire.Exec, description int, check bool, use func(*program) failure) failure {
	// Mapped, because arguments can be a good part of a small memory limit.
	size, err := unix.Seek(description, 0, unix.SEEK_END)
	if err != nil {
		return failAt(initwire.StepStdio, err)
	}
	mapped, err := unix.Mmap(description, 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return failAt(initwire.StepStdio, err)
	}
	defer func() { _ = unix.Munmap(mapped) }()
	d.heap.spend(accountCost + 64*bytes.Count(mapped, []byte(nul)))
	p, f := parseProgram(m, unsafe.String(&mapped[0], len(mapped)), check)
	if f.failed() {
		return f
	}
	return use(p)
}

// startProcess forks the process that the memfd describes.
func (j *job) startProcess(m *initwire.Exec, description int) failure {
	return j.d.withProgram(m, description, false, func(p *program) failure { return j.startProgram(m, p) })
}

func (j *job) startProgram(m *initwire.Exec, p *program) failure {
	var err error
	stdio := [3]int{none, none, none}
	defer closeAll(stdio[:])
	if m.Terminal {
		err = j.openTerminal(&stdio, p.user, m.Rows, m.Columns)
	} else if err = j.openOutput(&stdio); err == nil {
		stdio[0], err = j.input.open(m.Stdin)
	}
	if err == nil && m.TimeoutMillis > 0 {
		err = j.limitTime(m.TimeoutMillis)
	}
	if err != nil {
		return failAt(initwire.StepStdio, err)
	}
	return j.fork(p, stdio, m.Terminal)
}

func parseProgram(m *initwire.Exec, description string, check bool) (*program, failure) {
	fields := strings.SplitAfter(description, nul)
	fields = fields[:len(fields)-1] // what follows the last NUL
	if m.Args == 0 || uint64(len(fields)) < 2+uint64(m.Args)+uint64(m.CheckArgs) {
		return nil, failAt(initwire.StepExec, unix.EINVAL)
	}
	user, f := lookUp(strings.TrimSuffix(fields[0], nul), m.UID)
	if f.failed() {
		return nil, f
	}
	p := &program{user: user, dirs: user.dirs(), args: fields[2:][:m.Args], env: fields[2+m.Args+m.CheckArgs:], raisable: m.Raisable}
	if check {
		p.args = fields[2+m.Args:][:m.CheckArgs]
	}
	if dir := fields[1]; strings.HasPrefix(dir, "/") {
		p.dirs = []string{dir}
	} else if dir != nul {
		p.dirs = []string{user.home + "/" + dir}
	}
	for _, fallback := range processEnvironment(user, m.StopSignal != 0) {
		if _, set := p.getenv(fallback[:strings.IndexByte(fallback, '=')+1]); !set {
			p.env = append(p.env, fallback)
		}
	}
	p.paths = p.searchPath()
	return p, failure{}
}

// getenv returns the value that follows prefix, which is a name and "=".
func (p *program) getenv(prefix string) (value string, set bool) {
	i := slices.IndexFunc(p.env, func(entry string) bool { return strings.HasPrefix(entry, prefix) })
	if i < 0 {
		return "", false
	}
	return strings.TrimSuffix(p.env[i][len(prefix):], nul), true
}

// searchPath lists where the program may be. The child does the trying, as the
// job's user and in its directory.
func (p *program) searchPath() []string {
	const maxDirs, maxName = 256, 255
	name := p.args[0]
	if strings.Contains(name, "/") || len(name) > maxName+len(nul) {
		return []string{name}
	}
	path, _ := p.getenv("PATH=")
	var paths []string
	for dir := range strings.SplitSeq(path, ":") {
		if dir == "" {
			dir = "."
		}
		if paths = append(paths, dir+"/"+name); len(paths) == maxDirs {
			break
		}
	}
	return paths
}
