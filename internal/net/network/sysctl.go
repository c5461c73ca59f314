package network

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/warden/warden/internal/fault"
)

// sysctls shows the network namespace of the thread that opens it.
const sysctls = "/proc/sys/net/"

// Prepare turns IPv4 forwarding on in the caller's network namespace. It stays
// on, since containers outlive the server.
func Prepare() error {
	const forward = "ipv4/ip_forward"
	if value, err := os.ReadFile(sysctls + forward); err == nil && bytes.HasPrefix(value, []byte("1")) {
		return nil
	}
	if err := setSysctl(forward, "1"); err != nil {
		return fault.Advise(fmt.Errorf("turn forwarding on: %w", err), "run wardend as root, with /proc/sys writable")
	}
	return nil
}

func setSysctl(name, value string) error { return os.WriteFile(sysctls+name, []byte(value), 0) }

func disableIPv6(device string) error {
	err := setSysctl("ipv6/conf/"+device+"/disable_ipv6", "1")
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the kernel has no IPv6, or the MTU is too small for it
	}
	return err
}
