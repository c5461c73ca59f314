// The runtime has no CPU limit to follow: init runs on one P.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command warden-init is PID 1 of every container. wardend starts it.
package main

import (
	"syscall"

	"github.com/warden/warden/internal/job/initd"
)

func main() {
	err := initd.Run()
	_, _ = syscall.Write(syscall.Stderr, []byte("warden-init: "+err.Error()+"\n"))
	syscall.Exit(1)
}
