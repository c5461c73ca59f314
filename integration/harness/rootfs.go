package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Busybox returns a rootfs that holds a static busybox and nothing else: no
// bash, no libraries, no vcap. Tests share it, so leave it unchanged.
func Busybox(t TB) string {
	t.Helper()
	dir, err := sharedBusybox()
	must(t, err)
	return dir
}

// NewBusybox returns a rootfs like that of Busybox for the test to change.
func NewBusybox(t TB) string {
	t.Helper()
	dir := TempDir(t)
	must(t, makeBusybox(dir))
	return dir
}

var sharedBusybox = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(os.TempDir(), "busybox")
	return dir, makeBusybox(dir)
})

func makeBusybox(dir string) error {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return fmt.Errorf("install busybox-static: %w", err)
	}
	applets, err := exec.Command(busybox, "--list").Output()
	if err != nil {
		return fmt.Errorf("list busybox's applets: %w", err)
	}
	bin := filepath.Join(dir, "bin")
	err = errors.Join(os.MkdirAll(bin, 0o755), copyExecutable(busybox, filepath.Join(bin, "busybox")))
	for applet := range strings.FieldsSeq(string(applets)) {
		if err == nil && applet != "busybox" {
			err = os.Symlink("busybox", filepath.Join(bin, applet))
		}
	}
	return err
}

// Debian returns a minimal debootstrap tree. Runs share it, so leave it unchanged.
func Debian(t TB) string {
	t.Helper()
	return fixture(t, "debian")
}

func fixture(t TB, name string) string {
	t.Helper()
	dir := filepath.Join(Checkout(), ".cache", name)
	if _, err := os.Stat(dir); err != nil {
		t.Fatalf("tests have no network to fetch a Debian tree with, so run make fixtures first: %v", err)
	}
	return dir
}

// TempDir returns a directory that lasts as long as the run. Unlike that of
// testing.T, its path is short enough for sockets and open to all users.
func TempDir(t TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "d")
	must(t, err)
	must(t, os.Chmod(dir, 0o755))
	return dir
}
