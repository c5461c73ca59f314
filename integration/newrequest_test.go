//go:build !guest

package integration_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// The three changes that add a request Greet.
const (
	greetType     = `Greet = 999 [(request) = {summary: "Greet a container" read_only: true}];`
	greetMessages = `
message GreetRequest {
  required string handle = 1;
  optional string word = 2;
}

message GreetResponse {
  optional string greeting = 1;
}
`
	greetHook = `package container

import "github.com/warden/warden/proto"

func (hooks) DoGreet(req *proto.GreetRequest, res *proto.GreetResponse) error {
	res.Greeting = new(req.GetWord() + ", " + req.GetHandle())
	return nil
}
`
	greetFeature = `{id: 63, name: "greetings", requests: types{proto.Message_Greet}},`
)

// buildWithGreet builds the programs with those changes laid over the checkout,
// and returns their directory.
func buildWithGreet(t *testing.T) string {
	checkout, dir := harness.Checkout(), harness.TempDir(t)
	run := func(in, program string, args ...string) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = in
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
	}
	write := func(file, content string) {
		mustDo(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o755))
		mustDo(t, os.WriteFile(filepath.Join(dir, file), []byte(content), 0o644))
	}
	withLineAfter := func(file, marker, line string) string {
		return strings.Replace(string(must(os.ReadFile(filepath.Join(checkout, file)))(t)), marker, marker+"\n"+line, 1)
	}
	mustDo(t, os.CopyFS(dir+"/proto/warden", os.DirFS(checkout+"/proto/warden")))
	write("proto/warden/message.proto", withLineAfter("proto/warden/message.proto", "Error = 1;", greetType)+greetMessages)
	write("container/greet.go", greetHook)
	write("internal/feature/table.go", withLineAfter("internal/feature/table.go", "[]declaration{", greetFeature))

	run(checkout, "go", "build", "-buildvcs=false", "-o", dir, "./scripts/protogen")
	run(dir+"/proto", dir+"/protogen", "warden/*.proto", "proto")
	replaced := map[string]string{}
	for _, file := range []string{"proto/message.pb.go", "container/greet.go", "internal/feature/table.go"} {
		replaced[filepath.Join(checkout, file)] = filepath.Join(dir, file)
	}
	write("overlay.json", string(must(json.Marshal(map[string]map[string]string{"Replace": replaced}))(t)))
	run(checkout, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", dir+"/overlay.json", "-o", dir, "./cmd/wardend", "./cmd/wardenctl")
	mustDo(t, os.Symlink(harness.Binary("warden-init"), dir+"/warden-init"))
	return dir
}

func TestANewRequestIsAMessageAHookAndAFeature(t *testing.T) {
	bin := buildWithGreet(t)
	h := harness.Start(t, onBusybox(t), harness.Server(bin+"/wardend"))
	h.Create(&proto.CreateRequest{Handle: new("web")})
	expect := func(line string, status int, want string) {
		t.Helper()
		if got := h.Exec(bin+"/wardenctl", strings.Fields(line)...); got.Status != status || !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("%s: got %v, want %q", line, got, want)
		}
	}
	expect("greet web --word hello", 0, "greeting : hello, web\n")
	expect("--help", 0, "Greet a container")
	expect("greet --help", 0, "The server must have the feature greetings.")
	expect("greet web --container_id other --json", 1, `"code":"not_found","subject":"container"`)

	h.Drain()
	undo := addDepotFeature(t, h, "ro_compat")
	h.Start()
	expect("greet web --word read-only", 0, "greeting : read-only, web\n")
	h.Drain()
	undo()

	h.Restart(harness.Server(harness.Binary("wardend")))
	expect("greet web", 1, `unsupported feature "greetings"`)
}
