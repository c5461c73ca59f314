package rootfs

import (
	"errors"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/warden/warden/internal/confine"
)

const (
	user     = "vcap"
	userHome = "/home/vcap"

	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"

	maxAccountsSize = 4 << 20
)

// The columns of passwd. The first three are also those of group.
const (
	nameColumn = iota
	_
	idColumn
	groupColumn
	_
	homeColumn
	shellColumn
)

// accounts is a passwd or group file, split into lines and columns.
type accounts [][]string

func parseAccounts(text string) accounts {
	var table accounts
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if line = strings.TrimRight(line, "\r\n"); line != "" {
			table = append(table, strings.Split(line, ":"))
		}
	}
	return table
}

// readAccounts reads path as a process whose root is dir would. A missing file
// is an empty table.
func readAccounts(dir, path string) (accounts, error) {
	text, err := confine.ReadFile(dir, path, maxAccountsSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return parseAccounts(string(text)), err
}

func (a accounts) find(column int, value string) int {
	return slices.IndexFunc(a, func(entry []string) bool { return len(entry) > idColumn && entry[column] == value })
}

// id returns the id of name, or 0 if it has none.
func (a accounts) id(name string) uint32 {
	i := a.find(nameColumn, name)
	if i < 0 {
		return 0
	}
	id, err := strconv.ParseUint(a[i][idColumn], 10, 32)
	if err != nil || id > math.MaxInt32 {
		return 0
	}
	return uint32(id)
}

// entry returns a copy of the well-formed entry that has the name of fallback,
// or else fallback.
func (a accounts) entry(fallback ...string) []string {
	if i := a.find(nameColumn, fallback[nameColumn]); i >= 0 && len(a[i]) == len(fallback) {
		return slices.Clone(a[i])
	}
	return fallback
}

// put replaces the entries of the same name. The new one goes before any other
// with its id, since the first match names an id.
func (a accounts) put(entry []string) accounts {
	same := func(other []string) bool { return other[nameColumn] == entry[nameColumn] }
	at := slices.IndexFunc(a, func(other []string) bool {
		return same(other) || len(other) > idColumn && other[idColumn] == entry[idColumn]
	})
	if at < 0 {
		return append(a, entry)
	}
	return slices.Insert(slices.DeleteFunc(a, same), at, entry)
}

// withUsers returns a passwd table that has root, and vcap with the given id.
// A new entry's password is "*" and not "x", so that su needs no shadow entry.
func (a accounts) withUsers(uid uint32, shell string) accounts {
	id := strconv.FormatUint(uint64(uid), 10)
	vcap := a.entry(user, "*", id, id, "", userHome, shell)
	vcap[idColumn], vcap[groupColumn], vcap[homeColumn] = id, id, userHome
	return a.put(a.entry("root", "*", "0", "0", "root", "/root", shell)).put(vcap)
}

// withGroups is withUsers for a group table.
func (a accounts) withGroups(gid uint32) accounts {
	id := strconv.FormatUint(uint64(gid), 10)
	vcap := a.entry(user, "*", id, "")
	vcap[idColumn] = id
	return a.put(a.entry("root", "*", "0", "")).put(vcap)
}

func (a accounts) bytes() []byte {
	var text []byte
	for _, entry := range a {
		text = append(append(text, strings.Join(entry, ":")...), '\n')
	}
	return text
}
