//go:build !guest

package integration_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/warden/warden/integration/harness"
)

// shopScript serves its version and index at /, and is healthy while /up exists.
// /cgi-bin/slow answers once the file "go" exists.
const shopScript = `mkdir -p /tmp/www/cgi-bin; cd /tmp/www; echo "$VERSION $CF_INSTANCE_INDEX" >index.html
printf '#!/bin/sh\necho; echo begun; until [ -e /tmp/go ]; do sleep 0.05; done; echo ended\n' >cgi-bin/slow; chmod +x cgi-bin/slow
echo "shop $VERSION is starting"; [ "$VERSION" = sick ] || : >up; [ "$VERSION" != broken ] || exit 3
[ "$CF_INSTANCE_INDEX" != "${FAIL_AT:-}" ] || exit 4
exec httpd -f -p ${LISTEN:-$PORT}`

// shopImage pushes an image that exposes one port, and ignores $PORT.
func shopImage(t *testing.T, h *harness.Host, r *imageRegistry, tag, version string) string {
	config := v1.Config{
		Cmd: []string{"sh", "-c", shopScript}, Env: []string{"PATH=/bin", "VERSION=" + version, "LISTEN=3000"},
		ExposedPorts: map[string]struct{}{"3000/tcp": {}, "53/udp": {}},
	}
	return r.push("shop:"+tag, must(mutate.Config(imageOn(t, h, nil), config))(t))
}

func shopDroplet(t *testing.T, version string) string {
	return deaDirectory(t, "Procfile", "web: exec sh serve", "serve", "VERSION="+version+"\n"+shopScript)
}

type shopInstance struct {
	Handle, State   string
	Index, Restarts int
	Serving         bool
}

func shopInstances(t *testing.T, h *harness.Host) (instances []shopInstance) {
	t.Helper()
	mustDo(t, json.Unmarshal([]byte(appCtl(t, h, "list", "--json")), &instances))
	return instances
}

// shopAnswers counts the answers to n requests from the outside.
func shopAnswers(h *harness.Host, n int) (map[string]int, error) {
	answers := map[string]int{}
	for range n {
		page, err := h.Outside.Get("http://" + h.IP + "/")
		if err != nil {
			return nil, err
		}
		answers[strings.TrimSpace(page)]++
	}
	return answers, nil
}

// checkShop fails unless port 80 gives each of the answers in turn, and no other. It
// may count again, as the legacy back end begins the turn anew with any change of rules.
func checkShop(h *harness.Host, want ...string) (err error) {
	for range 5 {
		answers, getErr := shopAnswers(h, 3*len(want))
		if getErr != nil || !slices.ContainsFunc(want, func(answer string) bool { return answers[answer] != 3 }) {
			return getErr
		}
		err = fmt.Errorf("the answers are %v, want each of %q three times", answers, want)
		for answer := range answers {
			if !slices.Contains(want, answer) {
				return err
			}
		}
	}
	return err
}

func awaitShop(t *testing.T, h *harness.Host, want ...string) {
	t.Helper()
	harness.Eventually(t, func() error { return checkShop(h, want...) })
}

func appFails(t *testing.T, h *harness.Host, want string, args ...string) {
	t.Helper()
	if result := h.Ctl(append([]string{"app"}, args...)...); result.Status != 1 || !strings.Contains(result.Stderr, want) {
		t.Errorf("app %q: %v, want %q", args, result, want)
	}
}

func appFiles(h *harness.Host) []string {
	return strings.Fields(h.Sh(`find "$1/.warden/apps" -mindepth 1 2>/dev/null || true`, h.Depot))
}

func TestAppPortFollowsHealth(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	appCtl(t, h, "start", "--name", "web", "--image", shopImage(t, h, r, "1", "one"), "-i", "3", "--port", "80", "--health-path", "/up", "-e", "TOKEN=sesame")
	mustDo(t, checkShop(h, "one 0", "one 1", "one 2"))
	if all := ctlOK(t, h, "bulk_info", "--json") + ctlOK(t, h, "ps") + appCtl(t, h, "list", "--json"); strings.Contains(all, "sesame") {
		t.Errorf("a variable's value is listed:\n%s", all)
	}

	h.Container("web-1").RunAsRoot("rm /tmp/www/up")
	awaitShop(t, h, "one 0", "one 2")
	if sick := shopInstances(t, h)[1]; sick.State != "unhealthy" || sick.Serving {
		t.Errorf("the instance that fails its check is %+v", sick)
	}
	// Neither a new server nor a repair of the firewall lets it back in.
	h.Kill()
	mustDo(t, checkShop(h, "one 0", "one 2"))
	h.Start()
	mustDo(t, checkShop(h, "one 0", "one 2"))
	h.ReloadFirewall()
	awaitShop(t, h, "one 0", "one 2")
	h.Container("web-1").RunAsRoot(": >/tmp/www/up")
	awaitShop(t, h, "one 0", "one 1", "one 2")

	// One that hangs still accepts connections.
	h.Container("web-0").RunAsRoot("killall -STOP httpd")
	harness.WaitFor(t, "the instance that hangs to leave", func() bool { return !h.Container("web-0").Info().GetSharedPort().GetServing() })
	h.Container("web-0").RunAsRoot("killall -CONT httpd")
	awaitShop(t, h, "one 0", "one 1", "one 2")

	ctlOK(t, h, "pause", "web-0")
	ctlOK(t, h, "stop", "web-1")
	mustDo(t, checkShop(h, "one 2"))
	ctlOK(t, h, "destroy", "web-2")
	if _, err := shopAnswers(h, 1); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("with no instance serving, a request gave %v", err)
	}
	ctlOK(t, h, "resume", "web-0")
	ctlOK(t, h, "start", "web-1")
	appCtl(t, h, "scale", "web", "3")
	awaitShop(t, h, "one 0", "one 1", "one 2")
}

func TestAppPortIsItsOwn(t *testing.T) {
	t.Parallel()
	h, droplet := harness.Start(t, onBusybox(t), harness.Iptables(harness.Legacy)), shopDroplet(t, "one")
	appCtl(t, h, "start", "--name", "web", droplet, "--port", "80", "-i", "2")
	h.Restart()
	appFails(t, h, `tcp port 80 is already in use by "web"`, "start", "--name", "other", droplet, "--port", "80")
	if taken := h.Ctl("create", "-p", "80:80"); taken.Status == 0 || !strings.Contains(taken.Stderr, "already in use") {
		t.Errorf("a mapping of the app's port: %v", taken)
	}
	ctlOK(t, h, "create", "box", "-p", "81:81")
	h.Listen("tcp", ":82")
	for _, port := range []string{"81", "82"} {
		appFails(t, h, "already in use", "start", "--name", "other", droplet, "--port", port)
	}
	mustDo(t, checkShop(h, "one 0", "one 1"))
	if log := h.Log(); strings.Contains(log, "are restored") {
		t.Errorf("the server does not know its own rules:\n%s", log)
	}

	appCtl(t, h, "stop", "web")
	appCtl(t, h, "start", "--name", "other", shopDroplet(t, "two"), "--port", "80", "--container-port", "4000", "-e", "LISTEN=4000")
	mustDo(t, checkShop(h, "two 0"))
	appCtl(t, h, "stop", "other")
	if files, rules := appFiles(h), h.Rules(); len(files) > 0 || strings.Contains(rules, "warden-shared") {
		t.Errorf("left behind: %q\n%s", files, rules)
	}
}

func TestNewServerPutsHealthyInstancesOnTheirPort(t *testing.T) {
	t.Parallel()
	// Outside UTC a recorded status compares equal to init's report of it.
	h := harness.Start(t, onBusybox(t), harness.Env("TZ=Asia/Tokyo"))
	appCtl(t, h, "start", "--name", "web", shopDroplet(t, "one"), "-i", "2", "--port", "80")
	h.Kill()
	h.Sh("iptables -t nat -F warden-shared-80") // as if the server had died before it wrote them
	for range 5 {
		h.Start()
		awaitShop(t, h, "one 0", "one 1")
		h.Kill()
	}
	h.Start()
}

func TestAppConnectionsDrain(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	appCtl(t, h, "start", "--name", "web", shopDroplet(t, "one"), "--port", "80", "--drain", "10m")
	begin := func() io.Reader {
		response, err := h.Outside.HTTPClient().Get("http://" + h.IP + "/cgi-bin/slow")
		mustDo(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		return response.Body
	}
	slow := begin()
	restart := h.Command("wardenctl", "app", "restart", "web", "0")
	mustDo(t, restart.Start())
	harness.WaitFor(t, "the old instance to leave its port", func() bool {
		return !h.Container("web-0").Info().GetSharedPort().GetOpen()
	})
	// A repair of the firewall cuts the connections that no rule accounts for.
	h.Sh("iptables -t nat -F warden-shared-80")
	awaitShop(t, h, "one 0")
	h.Container("web-0").Spawn("touch /tmp/go")
	copyExpect(t, string(must(io.ReadAll(slow))(t)), "begun\nended\n")
	mustDo(t, restart.Wait())

	// One that never closes holds an instance only for the drain time.
	begin()
	began := time.Now()
	if update := h.Ctl("app", "update", "web", "--drain", "1s"); update.Status != 0 || !strings.Contains(update.Stderr, "connections still open: 1") {
		t.Errorf("after %v: %v", time.Since(began), update)
	}
}

func TestAppRestartsAndOutlastsAReboot(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	appCtl(t, h, "start", "--name", "web", shopDroplet(t, "one"), "-i", "2", "--port", "80", "--health-path", "/up", "--restart", "always",
		"-e", "db.password=sesame", "--before-stop", "exit 7")
	if all := ctlOK(t, h, "bulk_info", "--json"); strings.Contains(all, "sesame") {
		t.Errorf("a variable's value is listed:\n%s", all)
	}
	h.Container("web-0").Run("rm /tmp/www/up")
	h.Container("web-1").Run("killall httpd")
	harness.Eventually(t, func() error {
		if got := shopInstances(t, h); !slices.Equal(got, []shopInstance{{"web-0", "running", 0, 1, true}, {"web-1", "running", 1, 1, true}}) {
			return fmt.Errorf("the instances are %+v", got)
		}
		return nil
	})

	h.Reboot()
	h.Start()
	awaitShop(t, h, "one 0", "one 1")
	if logs := appCtl(t, h, "logs", "web"); !strings.Contains(logs, "web-1 | shop one is starting") {
		t.Errorf("the logs are %q", logs)
	}
	appCtl(t, h, "scale", "web", "3")
	mustDo(t, checkShop(h, "one 0", "one 1", "one 2"))
	appFails(t, h, "before_stop failed: exit status 7", "stop", "web")
	mustList(t, h)
}

func TestAppImagesThatFailToStart(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	image := shopImage(t, h, r, "1", "one")
	for want, flags := range map[string][]string{
		"  | shop sick is starting\nwardenctl: web-0: check its health: GET /up got no 2xx within 2s: it answers 404": {"-e", "VERSION=sick", "--health-path", "/up", "--timeout", "2"},

		"the app ended before it was healthy: exit status 3": {"-e", "VERSION=broken", "--restart", "always"},
		"nothing accepted a connection on its port 3000":     {"-e", "LISTEN=127.0.0.1:3000", "--timeout", "0.5"},
		"  | root 3000\nwardenctl: web-0: run before_start":  {"--before-start", "echo $(id -un) $PORT; false"},
		"  | a b\n":           {"--", "echo", "a b"},
		"begin with /":        {"--health-path", "up"},
		"has no health path":  {"--health-path", "/up", "--no-health-check"},
		"not both":            {"--rootfs", "/"},
		"needs a droplet":     {"--checksum", "00"},
		"want 1h0m0s at most": {"--drain", "2h"},
	} {
		appFails(t, h, want, append([]string{"start", "--name", "web", "--image", image}, flags...)...)
		mustList(t, h)
	}
	if files := appFiles(h); len(files) > 0 {
		t.Errorf("left behind: %q", files)
	}
}

func TestAppOfNginx(t *testing.T) {
	t.Parallel()
	h := harness.Start(t)
	appCtl(t, h, "start", "--name", "web", "--rootfs", harness.ServiceImage(t, "nginx"), "-i", "2", "--port", "80", "--health-path", "/", "--restart", "always")
	stop := steadyLoad(t, h)
	appCtl(t, h, "update", "web", "--memory", "128M")
	if pages := slices.Collect(maps.Keys(stop())); len(pages) != 1 || !strings.Contains(pages[0], "nginx") {
		t.Errorf("the pages are %q", pages)
	}
}

func TestAppOfAnOwner(t *testing.T) {
	t.Parallel()
	h, droplet := startWithOwners(t), shopDroplet(t, "one")
	h.Sh(`chmod -R a+rX "$1"`, droplet)
	shAs(t, h, alice, "w app start --name web "+droplet+" --health-path /up --restart always; w app scale web 2; w app update web -e A=1", "web-1-g2")
	shAs(t, h, alice, "w app update web --port 80 || w app list", "not allowed on the restricted socket")
	shAs(t, h, bob, "w app scale web 3 || true", `no app is named "web"`)

	// Root has a "web" of its own, and does not act on a definition that a user wrote.
	appCtl(t, h, "start", "--name", "web", droplet)
	appFails(t, h, "only that user", "scale", "web@uid1", "3")
	copyExpect(t, appCtl(t, h, "stop", "web"), "web-0 stopped\n")
	shAs(t, h, alice, "w app stop web", "web-0-g2 stopped\nweb-1-g2 stopped\n")
	if files := appFiles(h); len(files) > 0 {
		t.Errorf("left behind: %q", files)
	}
}
