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
)

func init() {
	if len(os.Args) == 2 && os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != "" {
		libcontainer.Init()
	}
}
