package testhost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Loops lists the loop devices whose files are, or were, beneath dir.
func Loops(dir string) []string {
	return slices.DeleteFunc(allLoops(), func(device string) bool { return !backedBeneath(device, dir) })
}

func allLoops() []string {
	devices, _ := fs.Glob(os.DirFS("/sys/block"), "loop*")
	return devices
}

func backedBeneath(device, dir string) bool {
	file, err := os.ReadFile(filepath.Join("/sys/block", device, "loop/backing_file"))
	return err == nil && strings.HasPrefix(string(file), dir+"/")
}

// DetachLoops frees the devices that Loops lists, each as its last user goes.
func DetachLoops(dir string) error {
	var failures error
	for _, device := range Loops(dir) {
		f, err := os.Open(filepath.Join("/dev", device))
		if err != nil {
			continue // It is being freed already.
		}
		// Before it was open, the device could be freed and given to another.
		if backedBeneath(device, dir) {
			if err := unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CLR_FD, 0); err != nil && !errors.Is(err, unix.ENXIO) {
				failures = errors.Join(failures, fmt.Errorf("detach %s: %w", device, err))
			}
		}
		failures = errors.Join(failures, f.Close())
	}
	return failures
}

// removeSpareLoops removes the free devices that are not in keep. The kernel
// makes one whenever none is free, and would keep it until the next boot.
func removeSpareLoops(keep []string) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return // Then none was made.
	}
	defer func() { _ = control.Close() }()
	var removals sync.WaitGroup // Each one sleeps in the kernel.
	for _, device := range allLoops() {
		if number, err := strconv.Atoi(strings.TrimPrefix(device, "loop")); err == nil && !slices.Contains(keep, device) {
			// The kernel refuses a device that is attached or open.
			removals.Go(func() { _ = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, number) })
		}
	}
	removals.Wait()
}
