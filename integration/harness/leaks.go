package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/testing/testhost"
)

// logLines is how much of the server's log a failed test shows.
const logLines = 80

// Abandon excuses the host from the orderly end and the check for leaks, for a
// test that leaves its server unable to clean up. The host still goes, by force.
func (h *Host) Abandon() { h.abandoned = true }

// finish ends a host as an operator would, and fails the test if that leaves anything.
func (h *Host) finish() {
	p := h.server.Load()
	if p == nil {
		return
	}
	defer func() {
		if h.t.Failed() {
			lines := strings.SplitAfter(h.Log(), "\n")
			// A crash begins far above the end of its stack traces.
			from := slices.IndexFunc(lines, func(line string) bool {
				return strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") || strings.HasPrefix(line, "SIGQUIT")
			})
			if from < 0 {
				from = max(0, len(lines)-logLines)
			}
			h.t.Logf("log of wardend on %s:\n%s", h.IP, strings.Join(lines[from:], ""))
		}
	}()
	if !p.running() && !p.expected.Load() {
		h.t.Errorf("wardend ended unasked: %v", p.cmd.ProcessState)
	}
	if h.abandoned {
		return
	}
	if !p.running() {
		if h.checkClean() == nil {
			return
		}
		h.Start()
	}
	if err := h.DestroyAll(); err != nil {
		h.t.Errorf("destroy the containers: %v", err)
	}
	h.Drain()
	// The kernel frees namespaces and loop devices in its own time.
	if err := poll(Patience()/4, h.checkClean); err != nil {
		h.t.Errorf("%v", err)
	}
}

// DestroyAll destroys every container that the server lists, and then its volumes.
func (h *Host) DestroyAll() error {
	c := client.New(h.Socket)
	defer c.Close()
	patiently := func(request func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.Background(), Patience())
		defer cancel()
		return request(ctx)
	}
	return patiently(func(ctx context.Context) error {
		handles, err := c.List(ctx)
		var group errgroup.Group
		group.SetLimit(8)
		for _, handle := range handles {
			group.Go(func() error {
				err := patiently(func(ctx context.Context) error { return c.Destroy(ctx, handle) })
				if err != nil && !errors.Is(err, client.ErrUnknownHandle) {
					return fmt.Errorf("%q: %w", handle, err)
				}
				return nil
			})
		}
		if err := errors.Join(err, group.Wait()); err != nil {
			return err
		}
		volumes, _ := c.ListVolumes(ctx) // The server may lack the feature.
		for _, v := range volumes {
			err = errors.Join(err, patiently(func(ctx context.Context) error { return c.RemoveVolume(ctx, v.GetName()) }))
		}
		return err
	})
}

func (h *Host) checkClean() error {
	now, err := h.inventory()
	if err != nil {
		return err
	}
	var faults []string
	for line := range strings.Lines(foreignRules) {
		if rule := strings.TrimSpace(line); rule[0] == '-' && !slices.Contains(now, "foreign rule "+rule) {
			faults = append(faults, "lost: foreign rule "+rule)
		}
	}
	for _, item := range h.since(now) {
		faults = append(faults, "left: "+item)
	}
	if len(faults) > 0 {
		return fmt.Errorf("the host is not as it was:\n\t%s", strings.Join(faults[:min(len(faults), 40)], "\n\t"))
	}
	return nil
}

// Leftovers lists what the host has gained since its server first started, one
// line each. A line begins with process, cgroup, mount, link, rule, set, loop or
// depot. A running server and its warm containers are among them.
func (h *Host) Leftovers() []string {
	h.t.Helper()
	now, err := h.inventory()
	must(h.t, err)
	// The server starts these ahead of need, at moments of its own choosing.
	return slices.DeleteFunc(h.since(now), func(item string) bool { return strings.HasSuffix(item, " iptables-restor") })
}

func (h *Host) since(now []string) []string {
	return slices.DeleteFunc(now, func(item string) bool { return slices.Contains(h.before, item) })
}

// inventory lists what is on the host, of each kind that a server can leave.
func (h *Host) inventory() ([]string, error) {
	var items []string
	add := func(kind, name string) { items = append(items, kind+" "+name) }
	for _, pid := range h.Procs() {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		add("process", fmt.Sprintf("%d %s", pid, strings.TrimSpace(string(command))))
	}
	for _, dir := range h.Cgroups() {
		add("cgroup", dir)
	}
	for _, device := range testhost.Loops(h.Dir) {
		add("loop", device)
	}
	entries, _ := os.ReadDir(h.Depot) // The server makes it.
	for _, entry := range entries {
		if name := entry.Name(); name != "features.json" && name != ".warden" {
			add("depot", filepath.Join(h.Depot, name))
		}
	}
	rules, err := h.runTool("iptables-save", "")
	for line := range strings.Lines(rules) {
		switch line = strings.TrimSpace(line); {
		case strings.Contains(line, "warden") || strings.Contains(line, " w-"):
			add("rule", line)
		case strings.HasPrefix(line, "-") && strings.Contains(foreignRules, line+"\n"):
			add("foreign rule", line)
		}
	}
	err = errors.Join(err, h.Do(func() error {
		mounts, mountErr := mountinfo.GetMounts(nil) // The thread's, not the process's.
		for _, mount := range mounts {
			add("mount", mount.Mountpoint)
		}
		links, linkErr := netlink.LinkList()
		for _, link := range links {
			add("link", link.Attrs().Name)
		}
		if errors.Is(linkErr, netlink.ErrDumpInterrupted) {
			linkErr = nil // Links are going; the list is as good as any.
		}
		sets, _ := netlink.IpsetListAll() // A kernel may have none.
		for _, set := range sets {
			add("set", set.SetName)
		}
		return errors.Join(mountErr, linkErr)
	}))
	return items, err
}
