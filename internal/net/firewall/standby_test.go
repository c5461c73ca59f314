package firewall

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAWaitingCommandIsUsedUntilItsProgramIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "xtables-test")
	install := func(version string) {
		if err := os.WriteFile(path+".new", []byte("#!/bin/sh\necho "+version+"; cat\n"), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.Rename(path+".new", path); err != nil {
			t.Fatal(err)
		}
	}
	s := &standby{path: path}
	defer s.close()
	run := func(want string) *command {
		c, err := s.take()
		if err == nil {
			err = c.finish(t.Context(), "input")
		}
		if err != nil || c.stdout.String() != want+"\ninput" {
			t.Fatalf("got %v, want the output of %s", err, want)
		}
		return c
	}
	install("old")
	s.fill()
	if first := s.waiting[0]; run("old") != first {
		t.Error("a new command was started while one waited")
	}
	install("new")
	run("new")
}
