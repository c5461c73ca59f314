package network

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// withHandle calls do with a routing socket in the thread's network namespace.
func withHandle(do func(*netlink.Handle) error) error {
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open a netlink socket: %w", err)
	}
	defer h.Close()
	return do(h)
}

// inside is withHandle on a thread that has joined the network namespace netns.
func inside(netns *os.File, do func(*netlink.Handle) error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc/PID/ns/net follows the main thread, which therefore stays
			// put. Holding it makes the next goroutine run on another.
			defer runtime.UnlockOSThread()
			result <- inside(netns, do)
			return
		}
		back, err := visit(netns, do)
		if back {
			runtime.UnlockOSThread() // otherwise the thread ends with the goroutine
		}
		result <- err
	}()
	return <-result
}

// visit needs a locked thread, and reports whether that is back where it began.
func visit(netns *os.File, do func(*netlink.Handle) error) (back bool, err error) {
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return true, err
	}
	defer func() { err = errors.Join(err, home.Close()) }()
	if err := unix.Setns(int(netns.Fd()), unix.CLONE_NEWNET); err != nil {
		return true, fmt.Errorf("enter the network namespace: %w", err)
	}
	err = withHandle(do)
	return unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil, err
}
