package container

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/internal/storage/rootfs"
)

// A blueprint is all that goes into a shell besides what it takes from the
// pools. Shells of one blueprint are interchangeable.
type blueprint struct {
	// name is the rootfs as it was asked for.
	name       string
	rootfs     rootfs.Source
	image      image.Image
	resolvConf []byte
	// key differs when the shells would: a link was retargeted, a directory
	// replaced, an image pulled again, the host's name servers changed.
	key string
}

// plan resolves a rootfs name. An image stays in the store until release is called.
func (h *Host) plan(ctx context.Context, name string) (b blueprint, release func(), err error) {
	b.name, release = name, func() {}
	if b.resolvConf, err = rootfs.ResolvConf(h.config.Network.DNS); err != nil {
		return b, nil, err
	}
	version := ""
	if feature.IsImage(name) {
		if b.image, release, err = h.acquireImage(ctx, name); err != nil {
			return b, nil, err
		}
		b.rootfs, version = rootfs.Source{Layers: b.image.Layers}, b.image.Digest
	} else if b.rootfs, err = rootfs.Resolve(name); err != nil {
		return b, nil, err
	} else if name != "" {
		version = directoryVersion(name)
	}
	b.key = fmt.Sprintf("%q %s %s", b.rootfs.Layers, version, b.resolvConf)
	return b, release, nil
}

// directoryVersion covers a rootfs and the files that a shell gets a copy of.
func directoryVersion(root string) (version string) {
	for _, name := range []string{".", "etc", "etc/passwd", "etc/group"} {
		var stat unix.Stat_t
		_ = unix.Lstat(root+"/"+name, &stat) // that it is missing is a version too
		version += fmt.Sprint(stat.Dev, stat.Ino, stat.Ctim)
	}
	return version
}
