//go:build !guest

package integration_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/integration/harness"
)

func TestAppFindsWhatAProcessFinds(t *testing.T) {
	h, dir := harness.Start(t, harness.Set("server.container_rlimits.nproc", 2000)), harness.TempDir(t)
	base := must(mutate.Config(empty.Image, v1.Config{Env: []string{"log.level=fine", "MODE=image"}}))(t)
	mustDo(t, must(layout.Write(dir, empty.Index))(t).AppendImage(imageOn(t, h, base, "cp -a "+harness.Busybox(t)+"/. .")))

	// facts keeps the lines of an environment and of limits that should agree.
	facts := func(text string) []string {
		lines := regexp.MustCompile(`(?m)^(log\.level=|user\.name=|MODE=|PATH=|LANG=|HOSTNAME=|Max ).*$`).FindAllString(strings.ReplaceAll(text, "\x00", "\n"), -1)
		return slices.Sorted(slices.Values(lines))
	}
	user := []string{"MODE=user", "user.name=it's me"}
	compare := func(name, rootfs string, files ...string) {
		t.Helper()
		report := "cat " + strings.Join(files, " ")
		instance := must(deaAgent(h, dea.Options{}).Start(h.Context(), dea.App{
			Name: name, Rootfs: rootfs, Droplet: harness.TempDir(t), Env: user, NoHealthCheck: true,
			BeforeStart: report + " >/tmp/hook 2>&1", Command: report, BeforeStop: `grep -q user.name /proc/self/environ`,
		}))(t)
		var app strings.Builder
		must(instance.Logs(h.Context(), &app, &app, true))(t)
		process := facts(h.Ctl(slices.Concat([]string{"exec", "--env", user[0], "--env", user[1], instance.Handle, "--", "cat"}, files)...).Stdout)
		for who, found := range map[string]string{"app": app.String(), "hook": h.Ctl("exec", instance.Handle, "--", "cat", "/tmp/hook").Stdout} {
			if got := facts(found); !slices.Equal(got, process) {
				t.Errorf("%s: the %s found %q, and a process %q", name, who, got, process)
			}
		}
		if !slices.Contains(process, user[1]) || slices.Contains(process, "log.level=fine") != (rootfs != "") ||
			len(files) > 1 && !regexp.MustCompile(`Max processes +2000 `).MatchString(app.String()) {
			t.Errorf("%s: the app found %q", name, app.String())
		}
		mustDo(t, instance.Stop(h.Context()))
	}
	compare("bash", "", "/proc/self/environ", "/proc/self/limits")
	compare("busybox", "oci:"+dir, "/proc/self/environ", "/proc/self/limits")
	h.Restart(deaOlderServer)
	compare("older-bash", "", "/proc/self/environ")
	compare("older-busybox", "oci:"+dir, "/proc/self/environ")
}
