package ctl

import (
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/testing/fakeserver"
	"github.com/warden/warden/proto"
)

func TestEveryFailureIsJSON(t *testing.T) {
	server := answering(t, &proto.ErrorResponse{Message: new("gone"), Code: new("not_found"), Subject: new("image")})
	invalid := fault.Invalid.Of("")
	for line, want := range map[string]fault.Class{
		"--json ping":                              fault.NotFound.Of(fault.Image),
		"exec a --json -- true":                    fault.NotFound.Of(fault.Image),
		"--json --socket /nonexistent ping":        fault.Unavailable.Of(""),
		"--json --fleet x --tls-dir /missing list": fault.NotFound.Of(fault.File),
		"creat --json":                             invalid,
		"--json -- creat":                          invalid,
		"help creat --json":                        invalid,
		"image pul --json":                         invalid,
		"info --bogus --json":                      invalid,
		"info --json":                              invalid,
		"ps extra --json":                          invalid,
		"limit_memory a lots --json":               invalid,
		"exec a --bogus --json -- true":            invalid,
		"--json info a --container_id x":           fault.Unsupported.Of(fault.Feature),
	} {
		got := typed(t, server, line, "")
		var printed struct{ Error failure }
		if err := json.Unmarshal([]byte(got.stderr), &printed); err != nil || got.status != 1 || got.stdout != "" ||
			printed.Error.Code.Of(printed.Error.Subject) != want || printed.Error.Message == "" {
			t.Errorf("%s: got %#v, want %v", line, got, want)
		}
	}
	typed(t, server, "--json", "echo 'a\n").must(t, outcome{1, "", `{"error":{"code":"invalid","message":"the line ends inside a quote"}}` + "\n"})
	typed(t, server, "exec a ls --json", "").must(t, outcome{1, "", "wardenctl: gone\n"})
}

func TestCommandsStayWithTheirContainer(t *testing.T) {
	var attached atomic.Bool
	server := fakeserver.Start(t, fakeserver.Current(func(request proto.Payload) []proto.Payload {
		switch request.(type) {
		case *proto.CreateRequest:
			return []proto.Payload{&proto.CreateResponse{Handle: new("web"), ContainerId: new("first")}}
		case *proto.InfoRequest:
			return []proto.Payload{&proto.InfoResponse{ContainerId: new("first")}}
		case *proto.ExecRequest:
			return []proto.Payload{&proto.ExecResponse{JobId: new(uint32(1))}}
		case *proto.AttachRequest:
			if !attached.Swap(true) {
				return []proto.Payload{nil}
			}
		}
		return echoing(request)
	}))
	typed(t, server, "create web", "").must(t, outcome{stdout: "handle : web\n"})
	typed(t, server, "create web --json", "").must(t, outcome{stdout: `{"handle":"web","mappings":[],"container_id":"first"}` + "\n"})
	if got := typed(t, server, "exec --stdin=false web true", ""); !strings.Contains(got.stderr, "unknown handle") {
		t.Errorf("got %#v", got)
	}
	typed(t, server, "", "destroy web --container_id other\nstop web\n")
	if got, want := server.Preconditions(), []string{"Exec first", "Attach first", "Attach first", "Destroy other"}; !slices.Equal(got, want) {
		t.Errorf("the server saw %q, want %q", got, want)
	}
}
