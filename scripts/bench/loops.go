package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/testing/testhost"
)

// removeLoopsAfter deletes, when t ends, the loop devices that the kernel has made
// for a host. It would otherwise keep thousands of free ones until it reboots. Call
// it before the host starts, and call note while the host is full.
func removeLoopsAfter(t harness.TB) (note func(*harness.Host)) {
	before, err := os.ReadDir("/sys/block")
	check(t, err)
	var added []string
	t.Cleanup(func() { check(t, removeLoops(added)) })
	return func(h *harness.Host) {
		added = slices.DeleteFunc(testhost.Loops(h.Dir), func(device string) bool {
			return slices.ContainsFunc(before, func(old os.DirEntry) bool { return old.Name() == device })
		})
	}
}

func removeLoops(devices []string) error {
	if len(devices) == 0 {
		return nil
	}
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = control.Close() }()
	var group errgroup.Group
	group.SetLimit(64) // Each removal mostly waits for the kernel.
	for _, device := range devices {
		group.Go(func() error {
			number, err := strconv.Atoi(strings.TrimPrefix(device, "loop"))
			if err == nil {
				err = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, number)
			}
			// The kernel refuses a device that another program has taken since.
			if err != nil && !errors.Is(err, unix.EBUSY) {
				return fmt.Errorf("remove %s: %w", device, err)
			}
			return nil
		})
	}
	return group.Wait()
}
