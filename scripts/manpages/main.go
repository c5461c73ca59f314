// Command manpages writes wardenctl's man pages into the directory that it is given.
package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"

	"github.com/warden/warden/internal/ctl"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manpages DIR")
	}
	header := &doc.GenManHeader{Section: "1", Source: "Warden", Manual: "Warden Manual"}
	if err := doc.GenManTree(ctl.Root(), header, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
