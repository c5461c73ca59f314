//go:build !guest

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// release is a small module. It imports nothing, so it compiles in no time.
var release = map[string]string{
	"go.mod":                    "module example.com/m\n\ngo 1.26\n",
	"internal/config/config.go": "package config\n\ntype Config struct{}\n",
	"client/client.go":          "package client\n",
	"server/server.go": `package server

import "example.com/m/internal/config"

const Limit = 10

type Options struct {
	Config *config.Config
	Name   string
}

type Hosts interface{ Create() }

func Start(c *config.Config, port int) {}
`,
	"proto/warden/m.proto": `syntax = "proto2";
package warden;
message Request {
  enum Mode { RO = 0; RW = 1; }
  required string handle = 1;
  optional uint32 port = 2 [default = 80];
  optional Mode mode = 3;
  repeated uint64 jobs = 4;
}
`,
}

// module writes the release with each old text replaced, in names and contents.
func module(t *testing.T, oldNew ...string) string {
	t.Helper()
	dir, edit := t.TempDir(), strings.NewReplacer(oldNew...)
	for name, text := range release {
		path := filepath.Join(dir, edit.Replace(name))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(edit.Replace(text)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestBreaksAreFound(t *testing.T) {
	records := t.TempDir()
	if err := record(filepath.Join(records, "v1"), module(t)); err != nil {
		t.Fatal(err)
	}
	moved := []string{"internal/config", "internal/a/config", "type Config", "type Settings", "config.Config", "config.Settings"}
	for name, c := range map[string]struct {
		edits []string
		want  string // in the error; empty if the change is compatible
	}{
		"nothing":             {nil, ""},
		"additions":           {[]string{"Name   string", "Name, More string", "jobs = 4;", "jobs = 4; optional bool b = 100; message New { required bool b = 1; }", "RW = 1;", "RW = 1; NEW = 100;"}, ""},
		"moved internal type": {moved, ""},

		"removed function":      {[]string{"func Start", "func start"}, "Start: removed"},
		"removed package":       {[]string{"server/server.go", "internal/server/server.go"}, "example.com/m/server: removed"},
		"changed constant":      {[]string{"Limit = 10", "Limit = 11"}, "Limit: value changed"},
		"wider interface":       {[]string{"Create()", "Create(); List()"}, "Hosts.List: added"},
		"no longer a pointer":   {[]string{"Config *config", "Config config"}, "Options.Config: changed"},
		"moved beside a change": {append([]string{"port int", "port uint"}, moved...), "Start: changed"},

		"field number":   {[]string{"port = 2", "port = 5"}, "port = 2"},
		"field type":     {[]string{"uint32 port", "sint32 port"}, "uint32 port"},
		"field name":     {[]string{"port = 2", "host_port = 2"}, "uint32 port"},
		"label":          {[]string{"required string", "optional string"}, "required string handle"},
		"default":        {[]string{"default = 80", "default = 81"}, `default="80"`},
		"packed":         {[]string{"jobs = 4", "jobs = 4 [packed = true]"}, "jobs = 4"},
		"enum value":     {[]string{"RW = 1", "RW = 2"}, "RW = 1"},
		"enum order":     {[]string{"RO = 0; RW = 1;", "RW = 1; RO = 0;"}, "mode = 3"},
		"required field": {[]string{"jobs = 4;", "jobs = 4; required bool b = 100;"}, "newly required"},
		"message name":   {[]string{"message Request", "message Query"}, "warden.Request message"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			switch err := check(records, module(t, c.edits...)); {
			case c.want == "" && err != nil:
				t.Errorf("a compatible change was refused: %v", err)
			case c.want != "" && (err == nil || !strings.HasPrefix(err.Error(), "incompatible with v1: ") || !strings.Contains(err.Error(), c.want)):
				t.Errorf("got %v, want an incompatibility with %q", err, c.want)
			}
		})
	}
}
