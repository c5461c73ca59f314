package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
)

// peers runs the other runtimes.
type peers struct {
	runtimes *harness.Runtimes
	t        harness.TB
	bundle   string
}

func newPeers(t harness.TB) *peers {
	runtimes := harness.NewRuntimes(t)
	p := &peers{runtimes: runtimes, t: t, bundle: runtimes.Dir}
	p.makeBundle()
	return p
}

// run returns how long a command took.
func (p *peers) run(argv ...string) (time.Duration, error) {
	_, took, err := p.runtimes.Run(argv...)
	return took, err
}

func (p *peers) sample(into *series, argv ...string) {
	took, err := p.run(argv...)
	check(p.t, err)
	*into = append(*into, took)
}

// makeBundle writes runc's default spec, to run bash in a Debian tree.
func (p *peers) makeBundle() {
	_, err := p.run("runc", "spec")
	check(p.t, err)
	path := filepath.Join(p.bundle, "config.json")
	text, err := os.ReadFile(path)
	check(p.t, err)
	var spec specs.Spec
	check(p.t, json.Unmarshal(text, &spec))
	spec.Root.Path, err = filepath.EvalSymlinks(harness.Debian(p.t)) // runc takes no link.
	check(p.t, err)
	spec.Process.Terminal, spec.Process.Args = false, []string{"bash", "-c", "true"}
	text, err = json.Marshal(spec)
	check(p.t, err)
	check(p.t, os.WriteFile(path, text, 0o644))
}

const podmanImage = "localhost/bench"

func (p *peers) podman(args ...string) error {
	_, err := p.runtimes.Podman(args...)
	return err
}

func (p *peers) importImage() {
	archive := filepath.Join(p.bundle, "image.tar")
	_, err := p.run("tar", "-C", harness.Debian(p.t), "-cf", archive, ".")
	check(p.t, err)
	check(p.t, p.podman("import", archive, podmanImage))
	unix.Sync() // or writing the image back would count against the cycles
}

// saveImage returns the path of podman's image as an archive.
func (p *peers) saveImage() string {
	p.importImage()
	archive := filepath.Join(p.bundle, "saved.tar")
	check(p.t, p.podman("save", "--output", archive, podmanImage))
	unix.Sync()
	return archive
}

// podmanCycle is podman's nearest to Ready and Destroy. It has no disk limit.
func (p *peers) podmanCycle(client int) error {
	name := "bench" + strconv.Itoa(client)
	return errors.Join(
		p.podman("run", "-d", "--name", name, "--pull=never", "--memory", strconv.Itoa(memoryLimit), "--cpu-shares=256",
			"--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024", "-p", "8080", "-p", "8081", "-v", p.bundle+":/droplet:ro", podmanImage, "sleep", "1000"),
		p.podman("exec", name, "bash", "-c", "true"),
		p.podman("rm", "-f", "-t", "0", name))
}
