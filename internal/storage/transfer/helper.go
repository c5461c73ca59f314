package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/storage/archive"
)

const (
	helperName = "warden-transfer"

	streamFD, rootFD, cgroupFD = 3, 4, 5
)

// A task tells a helper what to do. It has either Pack or Unpack.
type task struct {
	Pack   *archive.PackOptions
	Unpack *archive.Options
	// Users is for a helper on the host, and the rest for one in a container.
	Users config.User

	InContainer bool
	UID         int
	Home        string // where a relative path starts
	Owner       string
	Memory      uint64 // how much the container has available
}

// Any program that imports the package can be its own helper.
func init() {
	if len(os.Args) != 3 || os.Args[0] != helperName {
		return
	}
	var t task
	err := json.Unmarshal([]byte(os.Args[1]), &t)
	if err == nil {
		err = t.perform(os.Args[2])
	}
	if err != nil {
		_ = json.NewEncoder(os.Stdout).Encode(failureOf(err))
		os.Exit(1)
	}
	os.Exit(0)
}

func (t task) perform(path string) error {
	if t.InContainer {
		if err := enter(t.UID); err != nil {
			return fmt.Errorf("enter the container: %w", err)
		}
		if !strings.HasPrefix(path, "/") {
			path = t.Home + path
		}
	}
	if t.Pack != nil {
		return archive.PackWith(os.NewFile(streamFD, "stream"), path, *t.Pack)
	}
	return t.unpack(path)
}

func (t task) unpack(path string) (err error) {
	o := *t.Unpack
	if t.InContainer {
		o.Charge = (&memoryAccount{available: t.Memory}).charge
		if o.Owner, err = containerOwner(t.Owner); err != nil {
			return err
		}
	} else {
		o.Open = hostOpener(t.Users)
	}
	// Close interrupts a read only if the descriptor does not block.
	if err := unix.SetNonblock(streamFD, true); err != nil {
		return err
	}
	stream := os.NewFile(streamFD, "stream")
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	context.AfterFunc(ctx, func() { _ = stream.Close() })
	if err := archive.UnpackContext(ctx, stream, path, o); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, stream) // The sender must be able to write tar's padding.
	return nil
}

// enter takes on the container's root directory and user. It passes through
// uid 0, because only leaving that uid drops capabilities.
func enter(uid int) error {
	return errors.Join(
		unix.Fchdir(rootFD),
		unix.Chroot("."),
		unix.Close(rootFD),
		syscall.Setgroups(nil),
		syscall.Setresgid(uid, uid, uid),
		syscall.Setresuid(0, 0, 0),
		syscall.Setresuid(uid, uid, uid),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
	)
}
