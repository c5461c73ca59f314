// The runtime has no CPU limit to follow: init runs on one P.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command warden-init is PID 1 of every container. wardend starts it. As any
// other process it is one of the tools of package inittool.
package main

import (
	"os"
	"syscall"

	"github.com/warden/warden/internal/job/initd"
	"github.com/warden/warden/internal/job/inittool"
)

func main() {
	if os.Getpid() != 1 {
		os.Exit(inittool.Main(os.Args))
	}
	err := initd.Run()
	_, _ = syscall.Write(syscall.Stderr, []byte("warden-init: "+err.Error()+"\n"))
	syscall.Exit(1)
}
