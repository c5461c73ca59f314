// Package owner tells whose a container, volume, group or image is. The name
// says it: what the user with uid 1000 calls "web" is "web@uid1000" to the server.
// So each user has names of their own, and nothing else needs to be stored.
package owner

import (
	"strconv"
	"strings"
)

const separator = "@uid"

// An Owner is a client of the restricted socket, as the suffix of its names.
type Owner string

// None stands for the clients that are trusted with the host, and owns what they make.
const None Owner = ""

// ForUID returns the owner that a process with this uid is.
func ForUID(uid uint32) Owner { return Owner(separator + strconv.FormatUint(uint64(uid), 10)) }

// Cut splits a name that the server uses into its owner's name for it, and that owner.
func Cut(name string) (string, Owner) {
	at := strings.LastIndex(name, separator)
	if at < 0 {
		return name, None
	}
	uid, err := strconv.ParseUint(name[at+len(separator):], 10, 32)
	if o := ForUID(uint32(uid)); err == nil && name[at:] == string(o) {
		return name[:at], o
	}
	return name, None
}

// Of returns the owner of a name that the server uses.
func Of(name string) Owner {
	_, o := Cut(name)
	return o
}

// Qualify returns the server's name for one of o's.
func (o Owner) Qualify(name string) string { return name + string(o) }

// Unqualify returns what o calls a name that the server uses.
func (o Owner) Unqualify(name string) string { return strings.TrimSuffix(name, string(o)) }

// Sees reports whether a name that the server uses exists for o.
func (o Owner) Sees(name string) bool { return o == None || Of(name) == o }
