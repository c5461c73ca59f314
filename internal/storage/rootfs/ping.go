package rootfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// DropPingCapabilities takes the file capabilities off ping in the root at Dir, for a
// container in which they count. Distributions give it CAP_NET_RAW, and the kernel
// refuses to run a program that cannot have what its file asks for. Unlike the
// other programs that ask for it, ping works without.
func DropPingCapabilities() error {
	const attribute = "security.capability"
	return confined(Dir, func() error {
		for _, path := range []string{"/bin/ping", "/usr/bin/ping", "/usr/sbin/ping"} {
			if _, err := unix.Getxattr(path, attribute, nil); err != nil {
				continue // It has none, or is not there.
			}
			if err := unix.Removexattr(path, attribute); err != nil && !errors.Is(err, unix.ENODATA) {
				return &os.PathError{Op: "remove the capabilities of", Path: path, Err: err}
			}
		}
		return nil
	})
}
