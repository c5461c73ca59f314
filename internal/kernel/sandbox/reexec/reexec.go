// Package reexec turns the program that imports it into libcontainer's setup
// process when libcontainer starts it as "PROGRAM init".
//
// Every initialiser that runs before this package's is paid for on each start
// of a container, so it imports nothing that it can do without.
package reexec

import (
	"os"

	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // enters the namespaces before the Go runtime starts
	"golang.org/x/sys/unix"
)

func init() {
	if len(os.Args) == 2 && os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != "" {
		// Where transparent huge pages are always on, they would give warden-init
		// 4 MiB of the container's limit from its first instruction. It inherits
		// this setting, and undoes it for jobs. A failure costs only that memory.
		_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0)
		libcontainer.Init()
	}
}
