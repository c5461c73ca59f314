package changeset

import (
	"encoding/binary"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	capabilityXattr = "security.capability"
	accessACLXattr  = "system.posix_acl_access"
	defaultACLXattr = "system.posix_acl_default"

	// An opaque directory hides the lower one of its name.
	opaqueXattr = "trusted.overlay.opaque"
	// A redirect says where the lower layers have a directory that was renamed:
	// at a path from the root, or under another name in the same parent.
	redirectXattr = "trusted.overlay.redirect"

	aclUser, aclGroup = 0x02, 0x08
)

// KeepsXattr reports whether an image or a copy has an extended attribute. The
// others would be instructions to overlayfs or to the host's security modules.
func KeepsXattr(name string) bool {
	switch name {
	case capabilityXattr, accessACLXattr, defaultACLXattr:
		return true
	default:
		return strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
	}
}

// MapXattr rewrites, in place, the ids in an ACL or a file's capabilities.
func MapXattr(name string, value []byte, uid, gid func(uint32) uint32) {
	rewrite := func(id []byte, mapping func(uint32) uint32) {
		binary.LittleEndian.PutUint32(id, mapping(binary.LittleEndian.Uint32(id)))
	}
	switch name {
	case capabilityXattr:
		// Revision 3 ends in the id of the root user that it is valid for.
		if len(value) == 24 {
			rewrite(value[20:], uid)
		}
	case accessACLXattr, defaultACLXattr:
		// After a version come entries of a tag, permissions and an id.
		for at := 4; at+8 <= len(value); at += 8 {
			switch binary.LittleEndian.Uint16(value[at:]) {
			case aclUser:
				rewrite(value[at+4:], uid)
			case aclGroup:
				rewrite(value[at+4:], gid)
			}
		}
	}
}

// keptXattrs returns those of a file's attributes that [KeepsXattr] allows.
func keptXattrs(file string) (map[string][]byte, error) {
	names, err := readSized(func(buffer []byte) (int, error) { return unix.Llistxattr(file, buffer) })
	if err != nil || len(names) == 0 {
		return nil, os.NewSyscallError("listxattr", err)
	}
	xattrs := map[string][]byte{}
	for name := range strings.SplitSeq(string(names), "\x00") {
		if KeepsXattr(name) {
			if xattrs[name], err = getXattr(file, name); err != nil {
				return nil, err
			}
		}
	}
	return xattrs, nil
}

// getXattr returns nothing for an attribute that the file lacks.
func getXattr(file, name string) ([]byte, error) {
	value, err := readSized(func(buffer []byte) (int, error) { return unix.Lgetxattr(file, name, buffer) })
	return value, os.NewSyscallError("getxattr", err)
}

func readSized(read func(buffer []byte) (int, error)) ([]byte, error) {
	size, err := read(nil)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil || size == 0 {
		return nil, err
	}
	buffer := make([]byte, size)
	size, err = read(buffer)
	return buffer[:max(size, 0)], err
}

// origin says how a directory relates to the lower layers. If it is neither
// opaque nor redirected, it is merged with the lower one of its name.
func (d dir) origin(name string) (opaque bool, redirect string, err error) {
	mark, err := getXattr(d.at(name), opaqueXattr)
	if err != nil || string(mark) == "y" {
		return err == nil, "", err
	}
	mark, err = getXattr(d.at(name), redirectXattr)
	return false, string(mark), err
}
