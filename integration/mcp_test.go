//go:build !guest

package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// An agent is the SDK's client of one wardenctl mcp.
type agent struct {
	*mcp.ClientSession
	t *testing.T
}

func startAgent(t *testing.T, server *exec.Cmd) agent {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: server, TerminateDuration: harness.Patience()}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return agent{session, t}
}

// toolResult has the fields of every tool's result.
type toolResult struct {
	Sandbox, Stdout, Stderr, Outcome, Content, URL string
	ExitCode                                       int `json:"exit_code"`
	NextOffset                                     int `json:"next_offset"`
	Base64, Truncated                              bool
	Files                                          []struct{ Path, Type string }
	refusal                                        string
}

// try calls a tool with arguments in JSON.
func (a agent) try(ctx context.Context, tool, format string, args ...string) (result toolResult, err error) {
	for _, arg := range args {
		quoted, _ := json.Marshal(arg)
		format = strings.Replace(format, "$$", string(quoted), 1)
	}
	reply, err := a.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(format)})
	if err != nil {
		return result, err
	}
	text := reply.Content[0].(*mcp.TextContent).Text
	if reply.IsError {
		return toolResult{refusal: text}, nil
	}
	return result, json.Unmarshal([]byte(text), &result)
}

func (a agent) call(tool, format string, args ...string) toolResult {
	a.t.Helper()
	result, err := a.try(a.t.Context(), tool, format, args...)
	if err != nil || result.refusal != "" {
		a.t.Fatalf("%s %s %q: %v %s", tool, format, args, err, result.refusal)
	}
	return result
}

func (a agent) refuses(want, tool, format string, args ...string) {
	a.t.Helper()
	if result, err := a.try(a.t.Context(), tool, format, args...); !strings.Contains(result.refusal, want) {
		a.t.Errorf("%s %s %q: got %+v, %v, want %q", tool, format, args, result, err, want)
	}
}

func (a agent) run(sandbox, command string) toolResult {
	a.t.Helper()
	return a.call("run_command", `{"sandbox": $$, "command": $$}`, sandbox, command)
}

func TestMCPGivesAnAgentSandboxes(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, harness.Restricted())
	a := startAgent(t, h.CommandAs(alice, "wardenctl", "mcp", "-m", "64M", "--max_sandboxes", "2"))
	if tools, err := a.ListTools(t.Context(), nil); err != nil || len(tools.Tools) != 8 {
		t.Fatalf("got %v, %v", tools, err)
	}
	box := a.call("create_sandbox", `{}`).Sandbox

	a.call("write_file", `{"sandbox": $$, "path": "/work/index.html", "content": "héllo"}`, box)
	got := a.call("run_command", `{"sandbox": $$, "dir": "/work", "env": {"A": "a b"}, "stdin": "in",
		"command": "[[ $A == 'a b' ]] && cat - index.html; head -1 /proc/meminfo >&2; exit 3"}`, box)
	if got.Stdout != "inhéllo" || !strings.Contains(got.Stderr, " 65536 kB") || got.ExitCode != 3 || got.Outcome != "exited" {
		t.Errorf("got %+v", got)
	}
	if got := a.run(box, `tail /dev/zero`); got.Outcome != "out_of_memory" {
		t.Errorf("without a limit on memory: %+v", got)
	}
	// The server must outlive its own command's timeout, and the next one's.
	a.call("run_command", `{"sandbox": $$, "command": "busybox httpd -f -p 127.0.0.1:80 -h /work >/dev/null 2>&1 &", "timeout_seconds": 5}`, box)
	if got := a.call("run_command", `{"sandbox": $$, "command": "sleep 1000", "timeout_seconds": 5}`, box); got.Outcome != "timed_out" {
		t.Errorf("without a timeout: %+v", got)
	}
	a.call("write_file", `{"sandbox": $$, "path": "/work/a/binary", "content": "AP8=", "base64": true}`, box)
	if got := a.call("read_file", `{"sandbox": $$, "path": "/work/a/binary"}`, box); got.Content != "AP8=" || !got.Base64 {
		t.Errorf("got %+v", got)
	}
	if got := a.call("list_files", `{"sandbox": $$, "path": "/work", "depth": 2}`, box).Files; fmt.Sprint(got) != "[{/work/a directory} {/work/a/binary file} {/work/index.html file}]" {
		t.Errorf("got %v", got)
	}

	url := a.call("expose_port", `{"sandbox": $$, "port": 80}`, box).URL
	harness.Eventually(t, func() error {
		page, err := h.Get(url)
		if err == nil && page != "héllo" {
			t.Errorf("the page is %q", page)
		}
		return err
	})

	clone := a.call("clone_sandbox", `{"sandbox": $$}`, box).Sandbox
	a.refuses("may have 2 sandboxes", "create_sandbox", `{}`)
	a.call("destroy_sandbox", `{"sandbox": $$}`, box)
	if got := a.call("read_file", `{"sandbox": $$, "path": "/work/index.html"}`, clone); got.Content != "héllo" {
		t.Errorf("the clone has %+v", got)
	}
	a.refuses("no such file", "read_file", `{"sandbox": $$, "path": "/nothing"}`, clone)
	a.refuses("is a directory", "write_file", `{"sandbox": $$, "path": "/work", "content": ""}`, clone)
	a.refuses("at most 1800", "run_command", `{"sandbox": $$, "command": "true", "timeout_seconds": 1801}`, clone)
	a.refuses("image", "create_sandbox", `{"image": "/"}`)

	shAs(t, h, alice, `w create mine`, "mine")
	a.refuses(`there is no sandbox "mine"`, "destroy_sandbox", `{"sandbox": "mine"}`)
	if err := a.Close(); err != nil {
		t.Error(err)
	}
	if handles, err := h.ClientAs(alice).List(t.Context()); fmt.Sprint(handles) != "[mine]" {
		t.Errorf("after the session there are %q, %v", handles, err)
	}
}

func TestMCPBoundsItsOutput(t *testing.T) {
	t.Parallel()
	a := startAgent(t, harness.Start(t, onBusybox(t)).Command("wardenctl", "mcp", "--max_output", "100"))
	box := a.call("create_sandbox", `{}`).Sandbox
	got := a.run(box, `echo first; head -c 20000000 /dev/zero; echo last`).Stdout
	if !strings.HasPrefix(got, "first\n") || !strings.Contains(got, "[19999911 bytes omitted]") || !strings.HasSuffix(got, "last\n") || len(got) > 130 {
		t.Errorf("got %.200q", got)
	}
	if got := a.call("list_files", `{"sandbox": $$, "path": "/", "depth": 9}`, box); !got.Truncated || len(got.Files) > 2 {
		t.Errorf("got %+v", got)
	}

	want, text := strings.Repeat("€", 70), ""
	a.call("write_file", `{"sandbox": $$, "path": "text", "content": $$}`, box, want)
	for offset := 0; ; {
		part := a.call("read_file", fmt.Sprintf(`{"sandbox": $$, "path": "text", "offset": %d}`, offset), box)
		if text, offset = text+part.Content, part.NextOffset; offset == 0 || len(part.Content) > 100 {
			break
		}
	}
	if text != want {
		t.Errorf("read in parts, the file is %q", text)
	}
}

func TestMCPLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		server := h.Command("wardenctl", "mcp")
		a := startAgent(t, server)
		box := h.Container(a.call("create_sandbox", `{}`).Sandbox)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _, _ = a.try(ctx, "run_command", `{"sandbox": $$, "command": "sleep 1000"}`, box.Handle) }()
		harness.WaitFor(t, "the command", func() bool { return len(box.Info().JobIds) == 1 })
		cancel()
		harness.WaitFor(t, "the end of the cancelled command", func() bool { return len(box.Info().JobIds) == 0 })

		_ = server.Process.Signal(signal)
		_ = a.Wait()
		reply, err := box.Client.Do(t.Context(), &proto.SetExpiryRequest{Handle: &box.Handle})
		lease, _ := reply.(*proto.SetExpiryResponse)
		if left := time.Until(time.UnixMilli(lease.GetExpiry().GetTimeMs())); signal == syscall.SIGKILL && (left < 0 || left > time.Minute) {
			t.Errorf("after a kill the sandbox has %v left: %v", left, err)
		} else if signal == syscall.SIGTERM && err == nil {
			t.Error("the sandbox outlives a TERM")
		}
	}
	if got := h.Ctl("mcp", "-p", "80"); got.Status == 0 || !strings.Contains(got.Stderr, "--publish does not apply") {
		t.Errorf("got %v", got)
	}
}
