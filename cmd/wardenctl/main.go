// Command wardenctl is the command line of a Warden server.
package main

import (
	"context"
	"os"

	"github.com/warden/warden/internal/ctl"
)

func main() {
	os.Exit(ctl.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
