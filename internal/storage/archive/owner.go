package archive

import (
	"os/user"
	"strconv"
	"strings"

	"github.com/warden/warden/internal/fault"
)

// Owner is a pair of numeric ids; -1 leaves one as it is.
type Owner struct{ UID, GID int }

// LookupOwner reads USER or USER:GROUP, names or numbers, by this machine's
// accounts. As with chown, USER alone leaves the group. It returns nil for "".
func LookupOwner(owner string) (*Owner, error) {
	if owner == "" {
		return nil, nil
	}
	userName, groupName, _ := strings.Cut(owner, ":")
	uid, err := lookupID(userName, func(name string) (string, error) {
		u, err := user.Lookup(name)
		if err != nil {
			return "", err
		}
		return u.Uid, nil
	})
	if err != nil {
		return nil, fault.Invalid.Errorf("owner %.200q: the host has no such user", owner)
	}
	gid, err := lookupID(groupName, func(name string) (string, error) {
		g, err := user.LookupGroup(name)
		if err != nil {
			return "", err
		}
		return g.Gid, nil
	})
	if err != nil {
		return nil, fault.Invalid.Errorf("owner %.200q: the host has no such group", owner)
	}
	return &Owner{UID: uid, GID: gid}, nil
}

func lookupID(name string, lookup func(string) (string, error)) (int, error) {
	if name == "" {
		return -1, nil
	}
	if id, err := strconv.ParseUint(name, 10, 32); err == nil {
		return int(id), nil
	}
	id, err := lookup(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(id)
}
