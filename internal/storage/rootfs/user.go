package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	mobyuser "github.com/moby/sys/user"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
)

// Accounts are the users and groups of a container.
type Accounts struct{ users, groups accounts }

// ReadAccounts reads them from a container's root.
func ReadAccounts(root *os.File) (Accounts, error) {
	dir := fmt.Sprintf("/proc/self/fd/%d", root.Fd())
	users, usersErr := readAccounts(dir, passwdFile)
	groups, groupsErr := readAccounts(dir, groupFile)
	return Accounts{users, groups}, errors.Join(usersErr, groupsErr)
}

// Lookup reads USER or USER:GROUP, by name or number, as Docker does.
func (a Accounts) Lookup(spec string) (idmap.User, error) {
	found, err := mobyuser.GetExecUser(spec, &mobyuser.ExecUser{}, bytes.NewReader(a.users.bytes()), bytes.NewReader(a.groups.bytes()))
	if err != nil {
		return idmap.User{}, fault.Invalid.Errorf("user %.200q: the container has no such user or group", spec)
	}
	return idmap.User{UID: uint32(found.Uid), GID: uint32(found.Gid)}, nil
}

// SharesID reports whether a user or group other than vcap has the given id.
func (a Accounts) SharesID(id uint32) bool {
	text := strconv.FormatUint(uint64(id), 10)
	return slices.ContainsFunc(slices.Concat(a.users, a.groups), func(entry []string) bool {
		return len(entry) > idColumn && entry[idColumn] == text && entry[nameColumn] != user
	})
}

// NamesID reports whether USER[:GROUP] gives either of them as that number.
func NamesID(spec string, id uint32) bool {
	return slices.Contains(strings.Split(spec, ":"), strconv.FormatUint(uint64(id), 10))
}
