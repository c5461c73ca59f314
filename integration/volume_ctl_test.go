//go:build !guest

package integration_test

import (
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
)

func TestVolumeCommands(t *testing.T) {
	h, app := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	rootfsExpect(t, h.Ctl("volume", "create", "cache", "--size", "8M"), "cache")
	rootfsExpect(t, h.Ctl("create", "job", "--mount", "cache:/cache:ro", "--mount", "out:/out", "--mount", "/scratch"), "handle : job")
	rootfsExpect(t, h.Ctl("run", "job", `touch /out/a /scratch/b; ! touch /cache/c 2>/dev/null`), "")
	if list := h.Ctl("volume", "ls").Stdout; !regexp.MustCompile(`^NAME.*\ncache .*8.* job .*\nout +- +job .*\n$`).MatchString(list) {
		t.Errorf("the list is\n%s", list)
	}
	fleetRefuses(t, h.Ctl("volume", "rm", "cache", "absent"), `volume cache is in use by ["job"]`, "no such volume: absent")
	fleetRefuses(t, h.Ctl("create", "--mount", "cache"), "NAME:PATH[:ro]")
	fleetRefuses(t, h.Ctl("create", "--mount", "/srv:/srv"), "-v mounts a path")
	fleetRefuses(t, h.Ctl("create", "-v", "/srv:/srv:ro,rw"), "invalid bind mount")
	h.Ctl("destroy", "job")
	rootfsExpect(t, h.Ctl("volume", "rm", "cache", "out"), "")
	wantVolumes(t, h)

	h.Restart(harness.Unset("server.container_rootfs_path"))
	rootfsWrite(t, app, "index.html", "")
	if started := h.Ctl("app", "start", "--name", "site", app, "--mount", "state:/state", "--no-health-check",
		"--before-start", "echo kept >/state/file", "--command", "exec sleep 1000"); started.Status != 0 {
		t.Fatal(started)
	}
	h.Ctl("app", "stop", "site")
	rootfsExpect(t, h.Create(mounting("reader", "state:/state")).Run(`cat /state/file`), "kept")
}

// npmRegistry serves one package, as npm's does, from the working directory.
const npmRegistry = `require("http").createServer((request, response) => response.end(request.url.endsWith(".tgz")
	? require("fs").readFileSync("greet-1.0.0.tgz")
	: JSON.stringify({name: "greet", "dist-tags": {latest: "1.0.0"},
		versions: {"1.0.0": {name: "greet", version: "1.0.0", dist: {tarball: "http://127.0.0.1:4873/greet-1.0.0.tgz"}}}})
)).listen(4873, "127.0.0.1", () => require("fs").writeFileSync("listening", ""))`

func TestTwoJobsShareAnNpmAndAGitCache(t *testing.T) {
	h := harness.Start(t, harness.Set("server.container_rootfs_path", harness.Services(t)), noWarm())
	const settings = `set -e; export npm_config_cache=/cache/npm npm_config_registry=http://127.0.0.1:4873 npm_config_audit=false npm_config_update_notifier=false
		git config --global user.name CI; git config --global user.email ci@example.com
	`
	first := h.Create(mounting("first", "ci:/cache"))
	first.Output(settings + `mkdir -p package origin; echo '{"name": "greet", "version": "1.0.0"}' >package/package.json
		echo 'module.exports = "hello"' >package/index.js; tar czf greet-1.0.0.tgz package`)
	first.Spawn(`exec node -e '` + npmRegistry + `'`)
	first.Output(settings + `until [ -e listening ]; do sleep 0.05; done
		cd origin; git init -q; echo '{}' >package.json; npm install greet; git add package*.json; git commit -qm 'Add greet'
		git clone -q --mirror . /cache/project.git`)

	// This job has another uid, no registry and no origin. Git refuses a repository of someone else's.
	second := h.Create(mounting("second", "ci:/cache"))
	first.Destroy()
	got := second.Output(settings + `git clone -q /cache/project.git work; cd work; npm ci --offline >&2; node -p 'require("greet")'
		git commit -q --allow-empty -m Built; git push -q; git -C /cache/project.git log --format=%s`)
	if got != "hello\nBuilt\nAdd greet\n" {
		t.Errorf("the second job printed %q", got)
	}
}

func TestFleetPlacesContainersWithTheirVolumes(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 2})
	f.Ctl("volume", "create", "on-a", "--host", "a")
	f.Ctl("volume", "create", "on-b", "--host", "b")
	f.Ctl("volume", "create", "on-b")
	for _, handle := range []string{"x", "y", "z"} {
		f.Ctl("create", handle, "--mount", "on-b:/data")
	}
	fleetWantLoad(t, f, "a:0 b:3")
	fleetRefuses(t, f.Try("create", "--mount", "on-a:/a", "--mount", "on-b:/b"), "on-a is on a", "on-b is on b")

	var racers sync.WaitGroup
	for range 4 {
		racers.Go(func() { f.Ctl("create", "--mount", "new:/data") })
	}
	racers.Wait()
	if list := f.Ctl("volume", "list"); strings.Count(list, "\nnew ") != 1 || strings.Count(list, "\non-b ") != 1 {
		t.Errorf("the list is\n%s", list)
	}
	fleetRefuses(t, f.Try("volume", "remove", "on-b"), "in use")
	f.Ctl("volume", "remove", "on-a")
	fleetRefuses(t, f.Try("volume", "remove", "on-a"), "no such volume")

	f.Ctl("fleet", "cordon", "b")
	fleetRefuses(t, f.Try("create", "--mount", "on-b:/data"), "needs host b")
	f.Hosts[1].Drain()
	fleetRefuses(t, f.Try("create", "--mount", "on-b:/data"), "may be on a host that does not answer")
	f.Hosts[1].Start()
}

func TestPostgresKeepsItsDataInAVolume(t *testing.T) {
	h := harness.Start(t, noWarm())
	image := harness.ServiceImage(t, "postgres")
	const data = "/var/lib/postgresql/data"
	query := func(handle, sql string) (result harness.Result) {
		harness.WaitFor(t, "an answer from "+handle, func() bool {
			result = h.Ctl("exec", handle, "--", "psql", "-h", "127.0.0.1", "-U", "postgres", "-qAtc", sql)
			return result.Status == 0
		})
		return result
	}
	for _, step := range []struct{ handle, sql, want string }{
		{"old", "create table t as select 42 as answer", ""},
		{"new", "select answer from t", "42"},
	} {
		if got := h.Ctl("launch", step.handle, "--image", image, "--mount", "pgdata:"+data, "-e", "POSTGRES_PASSWORD=x", "-e", "PGPASSWORD=x"); got.Status != 0 {
			t.Fatal(got)
		}
		rootfsExpect(t, query(step.handle, step.sql), step.want)
		rootfsExpect(t, h.Ctl("destroy", step.handle), "")
	}

	// Without --mount, the image's VOLUME is anonymous and goes with the container.
	script := "grep -c ' " + data + " ' /proc/mounts"
	rootfsExpect(t, h.Ctl("launch", "scratch", "--image", image, "--attach", "--rm", "--", "sh", "-c", script), "1")
	wantVolumes(t, h, "pgdata")
}

func TestLaunchedProcessOwnsItsMounts(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	dir := checkout(t, h)
	for user, want := range map[string]string{"root": "0:0", "1234:99": "1234:99"} {
		rootfsExpect(t, h.Ctl("launch", "job", "--attach", "--rm", "-u", user, "-v", dir+":/src:rw,own", "--mount", "/blank", "--",
			"sh", "-c", `touch /src/made /blank/made; stat -c %u:%g /src/key /blank`), want+"\n"+want)
		if owner := h.Sh(`stat -c %u:%g "$1/made"; rm "$1/made"`, dir); owner != "4321:4322\n" {
			t.Errorf("on the host, what %s made belongs to %s", user, owner)
		}
	}
}
