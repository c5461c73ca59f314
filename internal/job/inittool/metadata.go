package inittool

import (
	"strings"

	"golang.org/x/sys/unix"
)

// A file's metadata are its extended attributes with this prefix.
const metadataPrefix = "user.warden."

// maxMetadata is what ext4 holds for one file.
const maxMetadata = 4 << 10

func metadataNames(path string) (names []string) {
	var list [maxMetadata]byte
	n, _ := unix.Listxattr(path, list[:]) // A filesystem without attributes has no metadata.
	for name := range strings.SplitSeq(string(list[:max(n, 0)]), "\x00") {
		if strings.HasPrefix(name, metadataPrefix) {
			names = append(names, name)
		}
	}
	return names
}

func readMetadata(path string) (pairs []string) {
	var value [maxMetadata]byte
	room := len(value)
	for _, name := range metadataNames(path) {
		n, err := unix.Getxattr(path, name, value[:room])
		if err == nil && n <= room && !strings.Contains(string(value[:n]), "\x00") {
			pairs = append(pairs, name[len(metadataPrefix):]+"="+string(value[:n]))
			room -= n
		}
	}
	return pairs
}

func replaceMetadata(path string, pairs []string) error {
	for _, name := range metadataNames(path) {
		if err := unix.Removexattr(path, name); err != nil {
			return pathError("remove the metadata of", path, err)
		}
	}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		if err := unix.Setxattr(path, metadataPrefix+key, []byte(value), 0); err != nil {
			return pathError("set the metadata of", path, err)
		}
	}
	return nil
}
