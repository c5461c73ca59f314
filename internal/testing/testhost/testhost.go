// Package testhost confines a test binary, or any program, so that it can use
// the real kernel without changing the machine that it runs on.
//
// The program runs three times over. The supervisor stays outside and removes
// the scratch directory and the cgroup at the end. Its child is PID 1 of new
// PID, network and mount namespaces, so nothing outlives it. The grandchild
// does the work.
package testhost

import (
	"errors"
	"fmt"
	"os"
)

// stageVariable tells a process which of the three it is. Whatever the worker
// starts inherits the value, so fuzz workers and helpers stay where they are.
const stageVariable = "WARDEN_TESTHOST"

const (
	stageScope  = "scope" // the supervisor, started again in a systemd scope
	stageInit   = "init"
	stageWorker = "worker"
)

// Main runs the tests of m, a *testing.M, as Enter describes, and exits.
func Main(m interface{ Run() int }) {
	Enter(nil)
	os.Exit(m.Run())
}

// Enter starts the program again in confinement and returns only there, so it
// must come first in main. It exits with a message unless the caller is root.
//
// Inside, loopback is the only link, mounts are private, /run is empty, and
// os.TempDir is a directory on disk that all users can enter. On cgroup v1 the
// process is in a new cgroup of every hierarchy. On v2 the new cgroup is the
// root of a cgroup namespace, with its controllers enabled, and the process is
// in a leaf of it.
//
// prepare, unless nil, runs beforehand with the machine's network. It is given
// the future os.TempDir, and the variables that it sets are passed on.
func Enter(prepare func(scratch string) error) {
	var status int
	var err error
	switch stage := os.Getenv(stageVariable); {
	case stage == stageWorker:
		return
	case os.Geteuid() != 0:
		err = errors.New("namespaces and cgroups need root: use make, which calls sudo, or go test -exec sudo")
	case stage == stageInit:
		status, err = runInit()
	default:
		status, err = supervise(stage == stageScope, prepare)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testhost:", err)
		status = max(status, 1)
	}
	os.Exit(status)
}
