package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

// link makes target one more name of the file that the tar calls linkname.
func (e *extractor) link(target, linkname string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("link to %.200q: %w", linkname, err)
		}
	}()
	dir, base, err := split(linkname)
	if err != nil {
		return err
	}
	if dir, err = securejoin.SecureJoin(e.root, dir); err != nil {
		return err
	}
	source := path.Join(dir, base)
	if source == target {
		return nil // GNU tar writes this for a file that it was given twice.
	}
	if err := e.remove(target); err != nil {
		return err
	}
	if e.devices[source] {
		e.devices[target] = true
		return nil
	}
	others, err := e.otherLowerNames(source)
	if err != nil {
		return err
	}
	if err := unix.Link(source, target); err != nil {
		return err
	}
	// Overlayfs has just copied a lower file into this layer under one name,
	// which parted it from its others.
	for _, other := range others {
		err := keepingTimes(path.Dir(other), func() error { return errors.Join(unix.Unlink(other), unix.Link(source, other)) })
		if err != nil {
			return err
		}
	}
	return nil
}

// otherLowerNames returns the other names of a lower layer's file, the first
// time that it is asked about that file.
func (e *extractor) otherLowerNames(source string) (others []string, err error) {
	var file unix.Stat_t
	if err := unix.Lstat(source, &file); err != nil || file.Nlink == 1 || e.wrote(source) {
		return nil, err
	}
	if e.lowerLinks == nil {
		e.lowerLinks = map[uint64][]string{}
		if err := e.findLinksIn(e.root); err != nil {
			return nil, err
		}
	}
	for _, name := range e.lowerLinks[file.Ino] {
		// The layer may have replaced the name since, or turned a parent into a link.
		if dir, err := securejoin.SecureJoin(e.root, strings.TrimPrefix(path.Dir(name), e.root)); err != nil || dir != path.Dir(name) {
			continue
		}
		var other unix.Stat_t
		if name != source && unix.Lstat(name, &other) == nil && other.Ino == file.Ino {
			others = append(others, name)
		}
	}
	delete(e.lowerLinks, file.Ino)
	return others, nil
}

func (e *extractor) findLinksIn(dir string) error {
	entries, err := os.ReadDir(dir)
	if err := errors.Join(err, e.ctx.Err()); err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		var info fs.FileInfo
		if entry.IsDir() {
			err = e.findLinksIn(name)
		} else if info, err = entry.Info(); err == nil {
			if file := info.Sys().(*syscall.Stat_t); file.Nlink > 1 {
				e.lowerLinks[file.Ino] = append(e.lowerLinks[file.Ino], name)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
