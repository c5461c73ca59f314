//go:build !guest

package disk

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestImageOnFullBtrfsCanBeOverwritten(t *testing.T) {
	file, depot := filepath.Join(t.TempDir(), "fs"), t.TempDir()
	script := `truncate -s 128M "$1" && mkfs.btrfs -q "$1" && mount -o loop "$1" "$2"`
	if output, err := exec.Command("sh", "-c", script, "sh", file, depot).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	t.Cleanup(func() { must(t, unix.Unmount(depot, unix.MNT_DETACH)) })
	d := newSite(t, depot, testCapacity).create(t)
	must(t, fill(t, d, "table", 4*mib))
	d.sync()

	for _, name := range []string{"filler", "rest"} {
		if err := os.WriteFile(filepath.Join(depot, name), make([]byte, 128*mib), 0o600); !full(err) {
			t.Fatalf("filling the depot gave %v", err)
		}
	}
	table, err := os.OpenFile(filepath.Join(d.path(), "table"), os.O_WRONLY, 0)
	must(t, err)
	defer func() { _ = table.Close() }()
	_, err = table.Write(make([]byte, 4*mib))
	must(t, err)
	must(t, table.Sync())
	must(t, d.Health())
}
