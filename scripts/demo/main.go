// Command demo starts a server on a throwaway host, runs examples/hello on it,
// and fetches its page from a second host. It needs root and changes nothing on
// the machine.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/warden/warden/integration/harness"
)

type demo struct {
	t    harness.TB
	host *harness.Host
	url  string
}

func main() {
	harness.Program(func(t harness.TB) {
		d := &demo{t: t}
		// Clean-ups run last first, so this one follows the host's check for leaks.
		t.Cleanup(func() {
			if !t.Failed() {
				fmt.Println("\nNo process, mount, link, rule, cgroup or loop device is left.")
			}
		})
		d.host = harness.New(t, harness.NoConfig())
		d.run()
	})
}

func (d *demo) run() {
	droplet := harness.TempDir(d.t)
	if err := os.CopyFS(droplet, os.DirFS(filepath.Join(harness.Checkout(), "examples", "hello"))); err != nil {
		d.t.Fatalf("%v", err)
	}
	step("Start the server, with no configuration, on a throwaway host at "+d.host.IP, func() {
		fmt.Println("$ wardend &")
		d.host.Start()
	})
	step("Start an app: create a container, limit it, map two ports, unpack, run, check health", func() {
		d.ctl("app", "start", "--name", "hello", droplet, "--memory", "64M", "--disk", "256M")
	})
	d.findApp()
	step("Fetch its page from another host, at "+harness.OutsideIP, d.fetch)
	step("No proxy is involved: the ports are DNAT rules, and the app sees the client's address", func() {
		fmt.Println("$ iptables-save | grep DNAT")
		for line := range strings.Lines(d.host.Rules()) {
			if strings.Contains(line, "-j DNAT") {
				fmt.Print(line)
			}
		}
		d.ctl("app", "logs", "hello")
	})
	step("Create a second container, with the app's directory bound read-only", func() {
		d.ctl("create", "scratch", "--memory", "32M",
			"--bind_mounts[0].src_path", droplet, "--bind_mounts[0].dst_path", "/droplet", "--bind_mounts[0].mode", "RO")
		d.ctl("run", "scratch", "--privileged", "--script", "ls /droplet; ! touch /droplet/x")
		d.ctl("ps")
	})
	step("Kill the server: the app goes on serving", func() {
		fmt.Println("$ kill -9", d.host.Pid())
		d.host.Kill()
		d.fetch()
	})
	step("Start the server again: it takes up the containers", func() {
		fmt.Println("$ wardend &")
		d.host.Start()
		d.ctl("app", "list")
	})
	step("Clean up", func() {
		d.ctl("app", "stop", "hello")
		d.ctl("destroy", "scratch")
	})
}

func step(title string, do func()) {
	fmt.Printf("\n# %s\n", title)
	start := time.Now()
	do()
	fmt.Printf("(%v)\n", time.Since(start).Round(time.Millisecond))
}

// ctl shows a wardenctl command and its output.
func (d *demo) ctl(args ...string) {
	fmt.Print("$ wardenctl")
	for _, arg := range args {
		if strings.ContainsAny(arg, " [") {
			arg = "'" + arg + "'"
		}
		fmt.Print(" ", arg)
	}
	fmt.Println()
	cmd := d.host.Command(harness.Binary("wardenctl"), args...)
	// One pipe keeps the streams in order and the output the same on a terminal.
	cmd.Stdout = io.MultiWriter(os.Stdout)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Run(); err != nil {
		d.t.Fatalf("wardenctl: %v", err)
	}
}

func (d *demo) findApp() {
	var instances []struct {
		HostPort int `json:"host_port"`
	}
	listed := d.host.Ctl("app", "list", "--json")
	if err := json.Unmarshal([]byte(listed.Stdout), &instances); err != nil || len(instances) != 1 {
		d.t.Fatalf("app list does not show one instance: %v", listed)
	}
	d.url = fmt.Sprintf("http://%s:%d/", d.host.IP, instances[0].HostPort)
}

func (d *demo) fetch() {
	fmt.Println("GET", d.url)
	page, err := d.host.Outside.Get(d.url)
	if err != nil || !strings.Contains(page, "Hello") {
		d.t.Fatalf("got %q, %v", page, err)
	}
	fmt.Print(page)
}
