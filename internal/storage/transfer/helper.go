package transfer

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/storage/archive"
)

const (
	helperName = "warden-transfer"
	packVerb   = "pack"
	unpackVerb = "unpack"

	rootFD, streamFD = 3, 4
)

// Any program that imports the package can be its own helper.
func init() {
	if len(os.Args) != 4 || os.Args[0] != helperName {
		return
	}
	if err := help(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		fmt.Fprint(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func help(verb, user, path string) error {
	uid, err := strconv.Atoi(user)
	if err != nil {
		return err
	}
	if err := enter(uid); err != nil {
		return fmt.Errorf("enter the container: %w", err)
	}
	if !strings.HasPrefix(path, "/") {
		home := "/home/vcap/"
		if uid == 0 {
			home = "/root/"
		}
		path = home + path
	}
	stream := os.NewFile(streamFD, "stream")
	if verb == packVerb {
		return archive.Pack(stream, path)
	}
	if err := archive.Unpack(stream, path, archive.Options{KeepSetID: true}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, stream) // tar pads its end
	return err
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
