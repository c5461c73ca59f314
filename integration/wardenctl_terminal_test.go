//go:build !guest

package integration_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// A ctlScreen is a shell on a terminal of 100 by 30, in a tmux of the test's own.
type ctlScreen struct {
	t      *testing.T
	h      *harness.Host
	socket string
}

func openCtlScreen(t *testing.T, h *harness.Host) *ctlScreen {
	dir := harness.TempDir(t)
	s := &ctlScreen{t, h, filepath.Join(dir, "tmux")}
	server := h.Command("tmux", "-S", s.socket, "-f", "/dev/null", "-D")
	server.Env = append(server.Env, "HOME="+dir, "XDG_STATE_HOME=", "PS1=host> ")
	mustDo(t, server.Start())
	t.Cleanup(func() {
		h.Exec("tmux", "-S", s.socket, "kill-server")
		_ = server.Wait() // its status says nothing about wardenctl
	})
	harness.WaitFor(t, "tmux", func() bool {
		return h.Exec("tmux", "-S", s.socket, "-N", "new-session", "-d", "-x", "100", "-y", "30", "sh", "-i").Status == 0
	})
	s.shows(`host>$`)
	return s
}

func (s *ctlScreen) tmux(args ...string) string {
	s.t.Helper()
	return s.h.Sh(`tmux -S "$@"`, append([]string{s.socket}, args...)...)
}

// press sends keys by name, and other words as text.
func (s *ctlScreen) press(keys ...string) {
	s.t.Helper()
	s.tmux(append([]string{"send-keys"}, keys...)...)
}

// shows waits for the screen to match a pattern, in which $ is the end of its text.
func (s *ctlScreen) shows(pattern string) {
	s.t.Helper()
	want := regexp.MustCompile(`(?s)` + pattern)
	harness.Eventually(s.t, func() error {
		if screen := strings.TrimSpace(s.tmux("capture-pane", "-p")); !want.MatchString(screen) {
			return fmt.Errorf("want %s on the screen:\n%s", pattern, screen)
		}
		return nil
	})
}

func (s *ctlScreen) enter(line, pattern string) {
	s.t.Helper()
	s.press(line, "Enter")
	s.shows(pattern)
}

func TestCtlPromptOnATerminal(t *testing.T) {
	s := openCtlScreen(t, harness.Start(t, onBusybox(t)))
	s.enter("wardenctl", `warden>$`)
	s.enter("create website", `handle : website\n.*reaped 5m0s after.*grace_time website never\nwarden>$`)
	s.press("limit_mem", "Tab")
	s.shows(`warden> limit_memory$`)
	s.press("w", "Tab")
	s.shows(`warden> limit_memory website$`)
	s.enter("64M", `limit_in_bytes : 67108864\nwarden>$`)

	// Ctrl-C ends a command or a half-typed line, never the prompt.
	s.enter("run website 'echo started; sleep 1000'", `\nstarted$`)
	s.press("C-c")
	s.shows(`started\n.*warden>$`)
	s.press("half a line", "C-c")
	s.shows(`half a line\^C\nwarden>$`)
	// A command that read the keyboard leaves the next line to the prompt.
	s.enter("exec website echo one", `\none\nwarden>$`)
	s.enter("echo two", `message : two\nwarden>$`)
	s.press("C-d")
	s.shows(`host>$`)

	s.enter("clear; wardenctl", `^warden>$`)
	s.press("Up")
	s.shows(`^warden> echo two$`)
	s.press("C-u", "exit", "Enter")
	s.shows(`host>$`)
}

func TestCtlShellOnATerminal(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	h.Create(&proto.CreateRequest{Handle: new("c")})
	s := openCtlScreen(t, h)
	s.enter("mode=$(stty -g); wardenctl shell -e PS1=in: c", `in:$`)
	s.enter("stty size", `\n30 100\nin:$`)
	s.tmux("resize-window", "-x", "90", "-y", "25")
	s.enter(`until [ "$(stty size)" = "25 90" ]; do sleep 0.1; done; clear; echo resized`, `^resized\nin:$`)
	s.enter("sh -c 'echo started; exec sleep 1000'", `\nstarted$`)
	s.press("C-c")
	s.shows(`started\n.*in:$`)
	s.press("C-p", "C-q")
	s.shows(`detached; return with 'wardenctl attach -t c \d+'\nhost>$`)
	s.enter("clear; wardenctl attach -t c $(wardenctl info c | sed -n 's/^job_ids.* //p')", `in:[^\n]*$`)
	s.press("C-u")
	s.enter("exit 5", `host>$`)
	s.enter(`echo $?; [ "$mode" = "$(stty -g)" ] && echo restored`, `\n5\nrestored\nhost>$`)
}

func TestCtlTopOnATerminal(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	h.Create(&proto.CreateRequest{Handle: new("\x1b[2J\x1b[Hforged")})
	s := openCtlScreen(t, h)
	s.enter("wardenctl top --interval 200ms", `containers: 1 .*\nHANDLE +STATE +CPU +MEMORY +DISK +PIDS +AGE\n\\x1b\[2J\\x1b\[Hforged +active`)
	h.Create(&proto.CreateRequest{Handle: new("second")})
	s.shows(`containers: 2 .*\nsecond +active`)
	s.press("q")
	s.shows(`^host> wardenctl top --interval 200ms\nhost>$`)
}

func TestCtlImagesOnATerminal(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	file := filepath.Join(harness.TempDir(t), "image.tar")
	mustDo(t, tarball.WriteToFile(file, name.MustParseReference("example.test/noise:1"), must(random.Image(1<<20, 2))(t)))
	s := openCtlScreen(t, h)
	s.enter("cd "+filepath.Dir(file)+"; clear; wardenctl image pull docker-archive:image.tar",
		`^([0-9a-f]{12}  pulled 1M\n){2}reference : docker-archive:`+regexp.QuoteMeta(file)+`\ndigest : sha256:.*host>$`)
	s.enter("clear; wardenctl image pull docker-archive:image.tar", `^([0-9a-f]{12}  already here\n){2}reference.*host>$`)
	ctlSays(t, h, "w image list", `REFERENCE +DIGEST +SIZE +CONTAINERS +AGE\ndocker-archive:\S+ +[0-9a-f]{12} +2M +0 +\d+[sm]\n`)
	ctlSays(t, h, "w image remove docker-archive:"+file+"; w image list --json", `\{"images":\[\]\}\n`)
	ctlSays(t, h, "w image remove docker-archive:"+file+" || echo $?", `wardenctl: image .* not found\n.*1\n`)
}
