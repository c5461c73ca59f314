//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// ctlOK runs wardenctl, requires success and returns its output.
func ctlOK(t *testing.T, h *harness.Host, args ...string) string {
	t.Helper()
	result := h.Ctl(args...)
	if result.Status != 0 {
		t.Fatalf("wardenctl %q: %v", args, result)
	}
	return result.Stdout
}

// launchScript launches a container whose main process is a shell.
func launchScript(t *testing.T, h *harness.Host, handle, script string, flags ...string) *harness.Container {
	t.Helper()
	ctlOK(t, h, append(append([]string{"launch", handle}, flags...), "--", "sh", "-c", script)...)
	return h.Container(handle)
}

// awaitPs waits until ps shows a container in the given state.
func awaitPs(t *testing.T, h *harness.Host, handle, state string) {
	t.Helper()
	harness.Eventually(t, func() error {
		ps := ctlOK(t, h, "ps")
		for line := range strings.Lines(ps) {
			if rest, found := strings.CutPrefix(line, handle+" "); found && strings.HasPrefix(strings.TrimSpace(rest), state+"  ") {
				return nil
			}
		}
		return fmt.Errorf("want %s to be %q:\n%s", handle, state, ps)
	})
}

func awaitMainLog(t *testing.T, h *harness.Host, handle, want string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got := ctlOK(t, h, "logs", handle); got != want {
			return fmt.Errorf("the log of %s is %q, want %q", handle, got, want)
		}
		return nil
	})
}

func awaitGone(t *testing.T, h *harness.Host, handle string) {
	t.Helper()
	c := h.Client()
	harness.WaitFor(t, handle+" to go", func() bool {
		_, err := c.Info(h.Context(), handle)
		return errors.Is(err, client.ErrUnknownHandle)
	})
}

func configuredImage(t *testing.T, h *harness.Host, r *imageRegistry, tag string, config v1.Config) string {
	base := imageOn(t, h, nil, `mkdir -p etc; echo 'app:x:70:71::/home/app:/bin/sh' >etc/passwd; echo 'staff:x:71:' >etc/group`)
	return r.push(tag, must(mutate.Config(base, config))(t))
}

func TestLaunchFollowsTheImageAndTheFlags(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	image := configuredImage(t, h, r, "app", v1.Config{
		Entrypoint: []string{"sh", "-c", `echo $(id -u):$(id -g) $PWD $A,$B,$C "$@"`, "-"}, Cmd: []string{"from", "image"},
		User: "app", WorkingDir: "/srv/app", Env: []string{"A=image", "B=image"},
	})
	envFile := filepath.Join(harness.TempDir(t), "env")
	mustDo(t, os.WriteFile(envFile, []byte("\ufeffA=file\r\n\r\n# B=comment\r\n  C='quoted' # too\r\n"), 0o644))

	for _, test := range []struct{ flags, want string }{
		{"", "70:71 /srv/app image,image, from image"},
		{"-- other words", "70:71 /srv/app image,image, other words"},
		{"-u root -w /new/dir -e B=flag", "0:0 /new/dir image,flag, from image"},
		{"-u 5:6", "5:6 /srv/app image,image, from image"},
		{"-e A=flag --env-file " + envFile, "70:71 /srv/app flag,image,'quoted' # too from image"},
		{"--env-file " + envFile, "70:71 /srv/app file,image,'quoted' # too from image"},
		{"--entrypoint sh -- -c echo${IFS}$USER", "app"},
		{"-u root --entrypoint sh -- -c id${IFS}-u;echo${IFS}${USER-unset}", "0\nunset"},
		{"-u root -e USER=mine --entrypoint sh -- -c echo${IFS}$USER", "mine"},
		{"--entrypoint pwd", "/srv/app"},
		{"--entrypoint echo -- -e word", "word"},
		{"--entrypoint= -- id -un", "app"},
	} {
		got := ctlOK(t, h, strings.Fields("launch once --attach --rm --rootfs "+image+" "+test.flags)...)
		if got != test.want+"\n" {
			t.Errorf("with %q it printed %q, want %q", test.flags, got, test.want)
		}
	}
	mustList(t, h)

	ctlOK(t, h, "launch", "app", "--rootfs", image, "-e", "B=flag", "-w", "/data", "--entrypoint", "sleep", "--", "1000")
	h.Restart()
	copyExpect(t, ctlOK(t, h, "exec", "app", "--", "sh", "-c", "echo $(id -un) $PWD $A $B"), "app /data image flag\n")
	copyExpect(t, ctlOK(t, h, "exec", "-u", "root", "-e", "B=exec", "app", "--", "sh", "-c", "echo $(id -u) $B"), "0 exec\n")
}

func TestLaunchTakesTheImagesPortsSignalAndHealthCheck(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	image := configuredImage(t, h, r, "app", v1.Config{
		Cmd:        []string{"sh", "-c", `trap 'echo got USR1; exit 3' USR1; echo ready; sleep 1000 & wait`},
		StopSignal: "SIGUSR1", ExposedPorts: map[string]struct{}{"80/tcp": {}, "53/udp": {}, "443": {}},
		Healthcheck: &v1.HealthConfig{Test: []string{"CMD-SHELL", "test -e /tmp/fine"}, Interval: 20e6, Retries: 2},
	})
	ctlOK(t, h, "launch", "app", "--rootfs", image, "-P", "-p", "8080:80")
	ctlOK(t, h, "launch", "plain", "--rootfs", image, "--no-healthcheck", "--stop-signal", "KILL")
	app, plain := h.Container("app"), h.Container("plain")
	var ports []string
	for _, m := range app.Info().GetMappings() {
		ports = append(ports, fmt.Sprint(m.GetContainerPort(), "/", m.GetProtocol()))
	}
	if got := strings.Join(ports, " "); got != "80/TCP 443/TCP 53/UDP" || len(plain.Info().GetMappings()) > 0 {
		t.Errorf("with -P the ports are %s, and without %v", got, plain.Info().GetMappings())
	}

	awaitPs(t, h, "app", "active (unhealthy)")
	events := watchMain(t, h, "app")
	app.Output("touch /tmp/fine")
	events.expect("health running healthy")
	awaitPs(t, h, "app", "active (healthy)")
	awaitPs(t, h, "plain", "active")

	if stop := h.Ctl("stop", "app", "plain"); stop.Status != 0 || stop.Stderr != "" {
		t.Errorf("stop: %v", stop)
	}
	awaitMainLog(t, h, "app", "ready\ngot USR1\n")
	awaitPs(t, h, "app", "stopped (exit 3)")
	awaitPs(t, h, "plain", "stopped (exit 137)")
}

func TestBadLaunchNamesItsCauseAndLeavesNothing(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	h.Restart(noWarm())
	odd := func(tag string, config v1.Config) string {
		return "--rootfs " + configuredImage(t, h, r, tag, config) + " -P -- true"
	}
	for flags, want := range map[string]string{
		"":                                 "no command",
		"-- missing-program":               "missing-program",
		"-u nobody-here -- true":           "nobody-here",
		"-w relative -- true":              `"relative"`,
		"-w /bin/sh/dir -- true":           "/bin/sh/dir",
		"-e =x -- true":                    `"=x"`,
		"--env-file /no/such -- true":      "/no/such",
		"--restart sometimes -- true":      "sometimes",
		"--restart always --rm -- true":    "restart policy",
		"--rm --keep -- true":              "keep",
		"--grace-time 5 -- true":           "never reaped",
		"--stop-signal 99 -- true":         "no signal 99",
		"--health-retries 2 -- true":       "no health check",
		"--health-interval soon -- true":   "soon",
		"--rootfs /no/rootfs -- true":      "/no/rootfs",
		"-v /no/source:/data -- true":      "/no/source",
		"true":                             "goes after --",
		"--image " + r.address + "/absent": "absent",

		odd("signal", v1.Config{StopSignal: "SIGODD"}):                                    "SIGODD",
		odd("port", v1.Config{ExposedPorts: map[string]struct{}{"99999/tcp": {}}}):        "99999/tcp",
		odd("check", v1.Config{Healthcheck: &v1.HealthConfig{Test: []string{"ODD", ""}}}): "ODD",
	} {
		result := h.Ctl(strings.Fields("launch bad -p 8080:80 " + flags)...)
		if result.Status == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("launch %s: %v; want a refusal that names %s", flags, result, want)
		}
	}
	mustList(t, h)
	if left := strings.Join(h.Leftovers(), "\n"); regexp.MustCompile(`(?m)--dport 8080|warden-init|^link`).MatchString(left) {
		t.Errorf("left on the host:\n%s", left)
	}
	copyExpect(t, h.Sh(`ls "$1"`, h.Depot), "features.json\n")
	if result := h.Ctl("launch", "--attach", "--", "missing-program"); result.Status != 127 {
		t.Errorf("an attached launch of a missing program: %v", result)
	}

	c := launchScript(t, h, "bad", "sleep 1000", "-p", "8080:80")
	_, err := c.Client.Launch(h.Context(), &proto.LaunchRequest{Create: &proto.CreateRequest{Handle: &c.Handle}, Args: []string{"true"}})
	if !errors.Is(err, client.ErrHandleTaken) {
		t.Errorf("a second Launch of a handle: %v", err)
	}
}

func TestAttachedLaunch(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	got := h.Sh(`echo in | wardenctl launch job --attach -- sh -c 'tr a-z A-Z; echo err >&2; exit 7' 2>&1 || echo status $?`)
	copyExpect(t, got, "IN\nerr\nstatus 7\n")
	awaitPs(t, h, "job", "stopped (exit 7)")
	ctlOK(t, h, "destroy", "job")

	// More than any buffer or log holds, to a reader that starts late.
	copyExpect(t, h.Sh(`wardenctl launch --attach --rm -- head -c 40000000 /dev/zero | { sleep 0.3; wc -c; }`), "40000000\n")
	mustList(t, h)

	p := startCtl(t, h, "launch", "--attach", "--rm", "--", "sh", "-c", `trap 'exit 9' TERM; echo ready; sleep 1000 & wait`)
	p.expect("ready\n")
	h.Restart()
	mustDo(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.exits(9)
	mustList(t, h)

	screen := openCtlScreen(t, h)
	screen.enter("wardenctl launch --rm -it -e PS1=inside: -- sh", "inside:")
	screen.enter("tty; exit 5", `/dev/pts/\d`)
	screen.enter("echo status $?", "status 5")
	mustList(t, h)

	ctlOK(t, h, "launch", "later", "-dit", "-e", "PS1=later:", "--", "sh")
	screen.enter("wardenctl attach -t later", "later:")
	screen.enter("exit 6", "host>$")
	awaitPs(t, h, "later", "stopped (exit 6)")
}

func TestLaunchWithRemove(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	events := watchMain(t, h, "quick")
	launchScript(t, h, "quick", "exit 4", "--rm")
	events.expect("create", "exit 4 exited", "stop", "destroy")

	launchScript(t, h, "stopped", "sleep 1000", "--rm")
	if result := h.Ctl("restart", "stopped"); !strings.Contains(result.Stderr, "--rm") {
		t.Errorf("restart: %v", result)
	}
	ctlOK(t, h, "stop", "stopped")
	awaitGone(t, h, "stopped")

	for range 5 {
		launchScript(t, h, "destroyed", "sleep 1000", "--rm").Destroy()
	}

	shared := harness.TempDir(t)
	mustDo(t, os.Chmod(shared, 0o777))
	launchScript(t, h, "unseen", "until [ -e /shared/go ]; do sleep 0.02; done; touch /shared/done", "--rm", "-v", shared+":/shared:rw")
	h.Kill()
	h.Sh(`touch "$1/go"; until [ -e "$1/done" ]; do sleep 0.02; done`, shared)
	h.Start()
	awaitGone(t, h, "unseen")
}
