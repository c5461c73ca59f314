package transfer

import (
	"bytes"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/archive"
)

const maxAccountsSize = 16 << 20

// containerOwner reads USER or USER:GROUP by the accounts under the process's
// root. USER alone means that user's group or, for a number with no account,
// the same number.
func containerOwner(owner string) (*archive.Owner, error) {
	if owner == "" {
		return nil, nil
	}
	name, _, _ := strings.Cut(owner, ":")
	number, _ := strconv.Atoi(name)
	found, err := user.GetExecUser(owner, &user.ExecUser{Gid: number}, readAccounts("/etc/passwd"), readAccounts("/etc/group"))
	if err != nil {
		return nil, fault.Invalid.Errorf("owner %.200q: the container has no such user or group", owner)
	}
	return &archive.Owner{UID: found.Uid, GID: found.Gid}, nil
}

// readAccounts is bounded, since the container may have put anything at path.
// What cannot be read has no accounts.
func readAccounts(path string) io.Reader {
	var text bytes.Buffer
	if f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0); err == nil {
		defer f.Close()
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			_, _ = text.ReadFrom(io.LimitReader(f, maxAccountsSize))
		}
	}
	return &text
}
