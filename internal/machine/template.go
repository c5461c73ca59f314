package machine

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/internal/storage/rootfs"
)

// A template is all that goes into a machine besides what it takes from the
// pools. Machines of one template are interchangeable.
type template struct {
	// name is the rootfs as it was asked for.
	name       string
	rootfs     rootfs.Source
	image      image.Image
	resolvConf []byte
	// keep, which asks for durable storage, and setID tell apart templates whose
	// keys are the same.
	keep  bool
	setID sandbox.SetID
	// key differs when the machines would: a link was retargeted, a directory
	// replaced, an image pulled again, the host's packages or name servers changed.
	key string
}

func (t template) equal(other template) bool {
	return t.key == other.key && t.keep == other.keep && t.setID == other.setID
}

// isReplaced reports whether the template's image has lost its name, and so is
// about to be deleted. Only a clone asks for such a one.
func (t template) isReplaced() bool {
	return t.image.Digest != "" && t.image.Reference == t.image.Digest
}

// resolve finds the template for a rootfs name, or for the rootfs of like if that is
// set. An image stays in the store until release is called.
func (r *resources) resolve(ctx context.Context, name string, like *depot.Allocation) (t template, release func(), err error) {
	t.name, release = name, func() {}
	if t.resolvConf, err = r.resolvConf(); err != nil {
		return t, nil, err
	}
	switch {
	case like != nil && like.Image != "":
		t.image, release, err = r.images.Retain(like.Image, like.Rootfs.Layers)
	case like != nil:
		t.rootfs = like.Rootfs
	case feature.IsImage(name):
		t.image, release, err = r.acquireImage(ctx, name)
	default:
		t.rootfs, err = rootfs.Resolve(name)
	}
	if err != nil {
		return t, nil, err
	}
	if t.image.Digest != "" {
		t.rootfs = rootfs.Source{Layers: t.image.Layers, OnBuiltin: t.image.OnBuiltin, WorkingDir: t.image.WorkingDir}
	}
	version, err := r.hostVersion(t.rootfs)
	if err != nil {
		release()
		return t, nil, err
	}
	t.key = fmt.Sprintf("%q %s %s %s", t.rootfs.Layers, t.image.Digest, version, t.resolvConf)
	return t, release, nil
}

// hostVersion changes with the lowest layer of a rootfs, which may be the host's.
func (r *resources) hostVersion(source rootfs.Source) (string, error) {
	if source.HasBuiltin() {
		return r.launcher.BuiltinVersion()
	}
	return directoryVersion(source.Layers[0]), nil
}

// resolvConf returns the resolver configuration for a new machine. It warns
// when the last usable name server has gone, and not again for every Create.
func (r *resources) resolvConf() ([]byte, error) {
	conf, hasServer, err := rootfs.ResolvConf(r.config.Network.DNS)
	if err != nil {
		return nil, err
	}
	if warned := r.noNameServer.Swap(!hasServer); !hasServer && !warned {
		r.log.Warn("new containers have no name server, because they cannot reach one on loopback or IPv6",
			"advice", "set network.dns_servers to the IPv4 address of one")
	}
	return conf, nil
}

// directoryVersion covers a rootfs and the files that a machine gets a copy of.
func directoryVersion(root string) (version string) {
	for _, name := range []string{".", "etc", "etc/passwd", "etc/group"} {
		var stat unix.Stat_t
		_ = unix.Lstat(root+"/"+name, &stat) // that it is missing is a version too
		version += fmt.Sprint(stat.Dev, stat.Ino, stat.Ctim)
	}
	return version
}
