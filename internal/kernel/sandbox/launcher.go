// Package sandbox starts a container's init in namespaces and a root of its
// own, with libcontainer, and finds it again after a restart. A program that
// imports it can serve as libcontainer's setup process.
package sandbox

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/sirupsen/logrus"

	"github.com/warden/warden/internal/fault"
	_ "github.com/warden/warden/internal/kernel/sandbox/reexec" // libcontainer starts this program again
	"github.com/warden/warden/internal/storage/rootfs"
)

// Options configures a Launcher.
type Options struct {
	// InitPath is the static program that becomes each container's PID 1. The
	// default is warden-init, beside the running program.
	InitPath string
	// Dir is a directory of the Launcher's own, made when first needed. What
	// it holds must stay while any container with the built-in rootfs runs.
	Dir string
	// Log takes libcontainer's warnings, for the whole process. It may be nil.
	Log *slog.Logger
}

// Launcher starts sandboxes. It is safe for concurrent use.
type Launcher struct {
	base    baseNamespace
	builtin *rootfs.Builtin
	// hostMemory is how many bytes the host had when the Launcher was made.
	hostMemory uint64
}

// NewLauncher returns a Launcher. It reads init once, so replacing that file
// affects only later Launchers. It changes nothing on the host.
func NewLauncher(o Options) (*Launcher, error) {
	if o.Dir == "" {
		return nil, errors.New("sandbox: Options.Dir is not set")
	}
	init, err := openInit(o.InitPath)
	if err != nil {
		return nil, fault.Advise(fmt.Errorf("find the containers' init: %w", err), "install warden-init in the same directory as wardend")
	}
	defer func() { _ = init.Close() }()
	if o.Log != nil {
		logrus.SetFormatter(&logrus.TextFormatter{DisableTimestamp: true})
		logrus.SetOutput(logWriter{o.Log})
	}
	primeCgroups()
	base, err := newBaseNamespace(init)
	if err != nil {
		return nil, err
	}
	return &Launcher{base: base, builtin: rootfs.NewBuiltin(o.Dir), hostMemory: hostMemory()}, nil
}

// BuiltinVersion returns a text that changes when a sandbox that was started
// with the built-in rootfs no longer matches the host.
func (l *Launcher) BuiltinVersion() (string, error) { return l.builtin.Version() }

// Close releases the Launcher. Its sandboxes run on.
func (l *Launcher) Close() { _ = l.base.ns.Close() }

// primeCgroups has the cgroups library look at the host now, for it keeps what
// its first calls find, errors too. A handle opened while a container is
// built would die with that mount namespace, and a passing lack of descriptors
// would be remembered for good.
func primeCgroups() {
	_, _ = cgroups.ReadFile(cgroupFS, "cgroup.controllers")
	_, _ = cgroups.GetCgroupMounts(false)
}

func openInit(path string) (*os.File, error) {
	if path == "" {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		path = filepath.Join(filepath.Dir(self), "warden-init")
	}
	return os.Open(path)
}

type logWriter struct{ log *slog.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	w.log.Warn("libcontainer", "message", strings.TrimSpace(string(line)))
	return len(line), nil
}
