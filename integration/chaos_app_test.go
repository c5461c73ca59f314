package integration_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	chaosAppName      = "shop"
	chaosMaxInstances = 3
	chaosAppScript    = `echo "$VERSION $CF_INSTANCE_INDEX" >index.html; exec httpd -f -p $PORT`
)

// A chaosAppState has one instance of the version for each index below the count.
type chaosAppState struct{ version, count int }

// chaosApp scales and updates an app on port 80. It repeats each command, in one
// life of the server after another, until it has succeeded.
type chaosApp struct {
	host   *harness.Host
	random *rand.Rand
	// command leads from now to next. It is nil between two.
	command   []string
	now, next chaosAppState
	// finished counts commands, and cut the tries that a kill ended.
	finished, cut int
	history       []string
}

func newChaosApp(t harness.TB, h *harness.Host, random *rand.Rand) (*chaosApp, error) {
	droplet := harness.TempDir(t)
	a := &chaosApp{host: h, random: random, next: chaosAppState{1, 2}, command: []string{
		"start", "--name", chaosAppName, droplet, "--command", "exec sh serve", "--rootfs", harness.Busybox(t), "--disk", "0",
		"--instances", "2", "--port", "80", "--restart", "always", "-e", "VERSION=1",
	}}
	return a, os.WriteFile(filepath.Join(droplet, "serve"), []byte(chaosAppScript), 0o644)
}

func (a *chaosApp) choose() {
	if a.next = a.now; a.random.IntN(2) == 0 {
		a.next.version++
		a.command = []string{"update", chaosAppName, "-e", fmt.Sprint("VERSION=", a.next.version)}
		return
	}
	a.next.count = 1 + (a.now.count+a.random.IntN(chaosMaxInstances-1))%chaosMaxInstances
	a.command = []string{"scale", chaosAppName, fmt.Sprint(a.next.count)}
}

// try runs the command once. It may fail only after doomed has ended, and is killed when ctx has.
func (a *chaosApp) try(ctx, doomed context.Context) error {
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, harness.Binary("wardenctl"), append([]string{"app"}, a.command...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "WARDEN_SOCKET="+a.host.Socket), &output, &output
	err := a.host.Do(cmd.Start)
	if err == nil {
		err = cmd.Wait()
	}
	a.history = append(a.history[max(0, len(a.history)-7):], fmt.Sprintf("app %q: %v: %q", a.command, err, &output))
	switch {
	case err == nil:
		a.now, a.command = a.next, nil
		a.finished++
	case doomed.Err() != nil:
		a.cut++
	default:
		return a.failure(errors.New("the command failed"))
	}
	return nil
}

func (a *chaosApp) failure(err error) error {
	return fmt.Errorf("%s: %w\n\t%s", chaosAppName, err, strings.Join(a.history, "\n\t"))
}

// checkServing needs no server. Each index that the app had and is to keep must
// answer, with the old version or the new.
func (a *chaosApp) checkServing() error {
	var indexes []int
	// The kernel takes turns, and an update has one more instance for a while.
	for range 2 * (chaosMaxInstances + 1) {
		page, err := a.host.Outside.Get("http://" + a.host.IP)
		if err != nil {
			return a.failure(err)
		}
		var version, index int
		if _, err := fmt.Sscan(page, &version, &index); err != nil ||
			version != a.now.version && version != a.next.version || index >= max(a.now.count, a.next.count) {
			return a.failure(fmt.Errorf("it answers %q on the way from %+v to %+v", page, a.now, a.next))
		}
		indexes = append(indexes, index)
	}
	for index := range min(a.now.count, a.next.count) {
		if !slices.Contains(indexes, index) {
			return a.failure(fmt.Errorf("only %v answer on the way from %+v to %+v", indexes, a.now, a.next))
		}
	}
	return nil
}

func chaosIsInstance(info *proto.InfoResponse) bool {
	return chaosContainerFacts(info)["label app.name"] == chaosAppName
}

// audit checks that a command which has succeeded left no container too many.
func (a *chaosApp) audit(v chaosView) error {
	var handles []string
	for handle, info := range v.infos {
		if chaosIsInstance(info) {
			handles = append(handles, handle)
		}
	}
	if a.command == nil && len(handles) != a.now.count {
		return a.failure(fmt.Errorf("it has %q, want %d instances", handles, a.now.count))
	}
	return a.checkServing()
}
