package harness

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Reboot does to the host what a reboot would, except that no write is lost. The
// server is not started again.
func (h *Host) Reboot() {
	h.t.Helper()
	if h.Running() {
		h.Kill()
	}
	for _, group := range h.cgroups() {
		must(h.t, group.Remove())
	}
	must(h.t, h.makeCgroup())
	must(h.t, h.Do(func() error {
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(h.Depot))
		for _, mount := range slices.Backward(mounts) {
			if mount.Mountpoint != h.Depot {
				err = errors.Join(err, unix.Unmount(mount.Mountpoint, unix.MNT_DETACH))
			}
		}
		return err
	}))
	h.ReloadFirewall()
	WaitFor(h.t, "links, sets and loop devices to go", func() bool {
		// The kernel refuses until it has freed the rules that name them.
		_ = h.Do(func() error {
			sets, err := netlink.IpsetListAll()
			for _, set := range sets {
				err = errors.Join(err, netlink.IpsetDestroy(set.SetName))
			}
			return err
		})
		return !slices.ContainsFunc(h.Leftovers(), func(item string) bool { return !strings.HasPrefix(item, "depot ") })
	})
	h.changeBootID()
}

// changeBootID makes the depot's records name an earlier boot.
func (h *Host) changeBootID() {
	h.t.Helper()
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must(h.t, err)
	records, err := filepath.Glob(filepath.Join(h.Depot, "*", "*.json"))
	must(h.t, err)
	for _, path := range records {
		record, err := os.ReadFile(path)
		must(h.t, err)
		must(h.t, os.WriteFile(path, bytes.ReplaceAll(record, bytes.TrimSpace(boot), []byte("an-earlier-boot")), 0o600))
	}
}
