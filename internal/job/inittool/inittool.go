// Package inittool is what warden-init does when it runs as an ordinary job:
// operations on files, for clients that cannot count on an image having any
// program. A job has its user's rights and its container's limits, so the tools
// need no checks of their own.
//
// Containers outlive upgrades, so no tool may change its arguments or its
// records. A record may grow at its end.
package inittool

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Program is where every container has warden-init.
const Program = "/dev/warden-init"

// The tools, with their arguments. Each writes records to standard output. A
// path may be relative, or begin with ~ for the user's home.
const (
	Stat    = "stat"     // PATH: writes its entry
	List    = "list"     // PATH DEPTH: writes the entries beneath it
	MakeDir = "mkdir"    // PATH: makes it and its parents, and writes its entry
	Move    = "move"     // FROM TO: writes the new entry
	Remove  = "remove"   // PATH: removes all of it, if it exists
	Read    = "read"     // PATH: writes its entry, and then its content as it is
	Write   = "write"    // PATH [KEY=VALUE...]: stores standard input, and writes the entry
	Watch   = "watch"    // PATH RECURSIVE: writes Watching, and then changes for ever
	AddUser = "add-user" // NAME: adds an account with a home and sudo
)

type tool struct {
	arguments int
	run       func(s *session, args []string) error
}

func find(name string) tool {
	return map[string]tool{
		Stat: {1, (*session).stat}, List: {2, (*session).list}, MakeDir: {1, (*session).makeDir},
		Move: {2, (*session).move}, Remove: {1, (*session).remove}, Read: {1, (*session).read},
		Write: {1, (*session).write}, Watch: {2, (*session).watch}, AddUser: {1, (*session).addUser},
	}[name]
}

// A session is one run of a tool.
type session struct {
	out           *bufio.Writer
	users, groups database
}

// Main runs the tool that the command line names, and returns the exit status.
func Main(args []string) int {
	if len(args) == 0 {
		return 1
	}
	// A copy that is setuid is sudo under any name, so that it is never a tool.
	if filepath.Base(args[0]) == "sudo" || os.Getuid() != os.Geteuid() {
		return complain("sudo", sudo(args[1:]))
	}
	var t tool
	if len(args) > 1 {
		t = find(args[1])
	}
	if t.run == nil || len(args) < 2+t.arguments {
		return complain("warden-init", errors.New("not PID 1: only wardend starts this program, inside a container"))
	}
	s := &session{out: bufio.NewWriter(os.Stdout), users: database{path: passwdFile}, groups: database{path: groupFile}}
	err := t.run(s, args[2:])
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		s.emit(&Failure{Errno: errno, Message: err.Error()})
	}
	if s.out.Flush() != nil || err != nil {
		return 1
	}
	return 0
}

func complain(program string, err error) int {
	_, _ = os.Stderr.WriteString(program + ": " + err.Error() + "\n")
	return 1
}

// emit leaves errors to Flush, which repeats them.
func (s *session) emit(r Record) { _, _ = s.out.Write(Append(nil, r)) }

// resolve returns the absolute form of a path.
func resolve(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = os.Getenv("HOME") + path[1:]
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

func pathError(operation, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: operation, Path: path, Err: err}
}

func decimal[N ~uint32 | ~int64 | ~uintptr](n N) string { return strconv.FormatInt(int64(n), 10) }
