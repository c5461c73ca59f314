package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	_ "github.com/opencontainers/cgroups/devices" // enforces device rules
	devices "github.com/opencontainers/cgroups/devices/config"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/mount"
)

// nodes are the character devices in a container's /dev.
var nodes = []struct {
	name         string
	major, minor uint32
}{
	{"null", 1, 3}, {"zero", 1, 5}, {"full", 1, 7}, {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0},
}

// deviceRules allow the nodes and the container's own terminals.
func deviceRules() []*devices.Rule {
	allow := func(major, minor int64) *devices.Rule {
		return &devices.Rule{Type: devices.CharDevice, Major: major, Minor: minor, Permissions: "rw", Allow: true}
	}
	rules := []*devices.Rule{allow(5, 2) /* ptmx */, allow(136, devices.Wildcard) /* pts */}
	for _, node := range nodes {
		rules = append(rules, allow(int64(node.major), int64(node.minor)))
	}
	return rules
}

// mountDev mounts the /dev of the container whose root is at root and has the
// host id owner. Nodes work only on a filesystem that the host mounted, which
// is why libcontainer would bind each from the host's /dev. Making them here
// costs less and shares nothing.
func mountDev(root string, owner uint32) error {
	dev := filepath.Join(root, "dev")
	options := fmt.Sprintf("mode=755,uid=%d,gid=%[1]d,size=64k,nr_inodes=1024", owner)
	if err := mount.New("tmpfs", dev, unix.MS_NOSUID|unix.MS_NOEXEC, options); err != nil {
		return err
	}
	if err := makeDevices(dev, int(owner)); err != nil {
		return err
	}
	target := filepath.Join(root, initPath)
	if err := os.WriteFile(target, nil, 0); err != nil {
		return err
	}
	init, err := mount.Clone(initPath, mount.ReadOnly|mount.NoSetuid|mount.NoDevice)
	if err != nil {
		return err
	}
	defer init.Release()
	return init.Attach(target)
}

// makeDevices changes the calling thread's umask while it runs.
func makeDevices(dir string, owner int) error {
	defer unix.Umask(unix.Umask(0))
	for _, node := range nodes {
		path := filepath.Join(dir, node.name)
		err := unix.Mknod(path, unix.S_IFCHR|0o666, int(unix.Mkdev(node.major, node.minor)))
		if err := errors.Join(err, unix.Lchown(path, owner, owner)); err != nil {
			return fmt.Errorf("make device %s: %w", path, err)
		}
	}
	return nil
}
