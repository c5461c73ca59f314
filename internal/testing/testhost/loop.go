package testhost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Loops lists the loop devices whose files are, or were, beneath dir.
func Loops(dir string) []string {
	devices, _ := fs.Glob(os.DirFS("/sys/block"), "loop*")
	return slices.DeleteFunc(devices, func(device string) bool { return !backedBeneath(device, dir) })
}

func backedBeneath(device, dir string) bool {
	file, err := os.ReadFile(filepath.Join("/sys/block", device, "loop/backing_file"))
	return err == nil && strings.HasPrefix(string(file), dir+"/")
}

// DetachLoops frees the devices that Loops lists, each as its last user goes.
// The devices themselves stay: a free one belongs to nobody, and another
// program may have been given it and be about to attach its file.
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
