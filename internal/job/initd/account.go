package initd

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

const (
	// maxDatabase is how much of /etc/passwd or /etc/group is read.
	maxDatabase = 4 << 20
	maxGroups   = 1024
	// accountCost is a guess at what looking a user up allocates.
	accountCost = 16 << 10
)

// An account is who a job runs as.
type account struct {
	name, home string
	uid, gid   uint32
	groups     []uint32
}

func root() account { return account{name: "root", home: "/root"} }

func vcap(uid uint32) account { return account{name: "vcap", home: "/home/vcap", uid: uid, gid: uid} }

// dirs returns where a job starts: at home, if there is one.
func (a account) dirs() []string { return []string{a.home + nul, "/" + nul} }

// lookUp resolves USER or USER:GROUP in the container's own databases. As in Docker,
// a number with no entry is in group 0, and a user gets its supplementary groups
// unless a group is given.
func lookUp(spec string, vcapUID uint32) (account, failure) {
	user, group, _ := strings.Cut(spec, ":")
	a, found := findUser(user, vcapUID)
	if !found {
		return a, failAt(initwire.StepUser, unix.ENOENT)
	}
	if group == "" {
		a.groups = groupsOf(a.name)
	} else if a.gid, found = findGroup(group); !found {
		return a, failAt(initwire.StepGroup, unix.ENOENT)
	}
	// As after a login, the primary group is a supplementary one too.
	if !slices.Contains(a.groups, a.gid) {
		a.groups = append(a.groups, a.gid)
	}
	return a, failure{}
}

func findUser(user string, vcapUID uint32) (a account, found bool) {
	uid, numeric := parseID(user)
	switch {
	case user == "" || user == "vcap" || numeric && uid == vcapUID:
		return vcap(vcapUID), true
	case user == "root" || numeric && uid == 0:
		a, found, user, numeric = root(), true, "0", true
	default:
		a, found = account{name: user, home: "/", uid: uid}, numeric
	}
	scan("/etc/passwd", user, 6, func(entry []string) bool {
		entryUID, validUID := parseID(entry[2])
		entryGID, validGID := parseID(entry[3])
		if !validUID || !validGID || numeric && entryUID != uid || !numeric && entry[0] != user {
			return true
		}
		a, found = account{name: entry[0], home: cmp.Or(entry[5], "/"), uid: entryUID, gid: entryGID}, true
		return false
	})
	return a, found
}

func findGroup(group string) (gid uint32, found bool) {
	if gid, found = parseID(group); !found {
		scan("/etc/group", group+":", 3, func(entry []string) bool {
			if entry[0] == group {
				gid, found = parseID(entry[2])
			}
			return !found
		})
	}
	return gid, found
}

func groupsOf(user string) (groups []uint32) {
	scan("/etc/group", user, 4, func(entry []string) bool {
		if gid, valid := parseID(entry[2]); valid && slices.Contains(strings.Split(entry[3], ","), user) {
			groups = append(groups, gid)
		}
		return len(groups) < maxGroups
	})
	return groups
}

// parseID refuses the highest id, which tells setresuid to stay root.
func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 32)
	return uint32(id), err == nil && id != math.MaxUint32
}

// scan visits the lines of a colon-separated file that hold word and have
// enough fields, until visit returns false. The file is the container's to
// choose, so it may be missing, endless or a FIFO.
func scan(path, word string, fields int, visit func(entry []string) bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return
	}
	defer closeFD(&fd)
	wanted := []byte(word)
	for offset := 0; offset < maxDatabase; {
		n, _ := unix.Pread(fd, scratch[:], int64(offset))
		if n <= 0 {
			return
		}
		if end := bytes.LastIndexByte(scratch[:n], '\n'); n == len(scratch) && end >= 0 {
			n = end + 1 // the next read begins with the line that was cut
		}
		for line := range bytes.Lines(scratch[:n]) {
			if !bytes.Contains(line, wanted) {
				continue
			}
			entry := strings.Split(strings.TrimRight(string(line), "\r\n"), ":")
			if len(entry) >= fields && !visit(entry) {
				return
			}
		}
		offset += n
	}
}
