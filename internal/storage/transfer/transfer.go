// Package transfer copies files between the host and a container.
//
// The container's side of a copy runs in a helper process that has the
// container's root and one of its users, so the kernel resolves every link and
// ".." as it would for a job. All that crosses to the host's side is a tar stream.
//
// Whatever writes files is a helper, on the host too, and gets its stream from
// the server. If the server is killed, the helper finds the stream cut short
// and removes what it has staged.
package transfer

import (
	"context"
	"io"
	"os"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/confine"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/storage/archive"
)

// A Container is what a copy needs to know of one.
type Container struct {
	Root   *os.File
	IDs    idmap.Map
	Cgroup cgroup.Group
	// Users holds the ids of all containers, whose links are never followed on the host.
	Users config.User
	// NoSetID drops setuid and setgid bits, which could reach a directory of the host.
	NoSetID bool
}

// Options say how a stream is read or written in the container.
type Options struct {
	// Privileged selects the container's root instead of vcap.
	Privileged bool
	// Archive keeps owners and hard links.
	Archive bool
	// Owner is the container's USER or USER:GROUP who gets every file.
	Owner string
}

// CopyIn copies the host's src to dst in the container, as vcap.
func (c Container) CopyIn(ctx context.Context, src, dst string) error {
	return c.unpack(ctx, dst, archive.Rsync, Options{}, func(stream *os.File) error {
		return archive.PackWith(stream, src, archive.PackOptions{Rules: archive.Rsync, Open: hostOpener(c.Users)})
	})
}

// CopyOut copies what vcap can read of src to dst on the host. Owner is USER or
// USER:GROUP, or empty for the server's user.
func (c Container) CopyOut(ctx context.Context, src, dst, owner string) error {
	if dst == "" {
		return fault.Invalid.Of(fault.File).Errorf("the destination path is empty")
	}
	ids, err := archive.LookupOwner(owner)
	if err != nil {
		return err
	}
	onHost := helper{path: dst, task: task{Users: c.Users, Unpack: &archive.Options{Rules: archive.Rsync, Owner: ids}}}
	return c.pack(ctx, src, archive.Rsync, Options{}, func(from *os.File) error {
		return onHost.run(ctx, func(to *os.File) error { return relay(to, from) })
	})
}

// Put unpacks a tar stream at dst. The caller must make a blocked read of tar
// return when ctx ends.
func (c Container) Put(ctx context.Context, dst string, o Options, tar io.Reader) error {
	return c.unpack(ctx, dst, archive.Cp, o, func(stream *os.File) error {
		_, err := io.Copy(stream, tar)
		return err
	})
}

// Get writes src as a tar stream. The caller must make a blocked write to tar
// return when ctx ends.
func (c Container) Get(ctx context.Context, src string, o Options, tar io.Writer) error {
	return c.pack(ctx, src, archive.Cp, o, func(stream *os.File) error { return relay(tar, stream) })
}

func (c Container) pack(ctx context.Context, src string, rules archive.Rules, o Options, read func(*os.File) error) error {
	h := c.helper(src, o)
	h.task.Pack = &archive.PackOptions{Rules: rules, Archive: o.Archive}
	return h.run(ctx, read)
}

func (c Container) unpack(ctx context.Context, dst string, rules archive.Rules, o Options, write func(*os.File) error) (err error) {
	h := c.helper(dst, o)
	h.task.Unpack = &archive.Options{Rules: rules, KeepOwners: o.Archive, KeepSetID: !c.NoSetID, Chrooted: true}
	if h.task.Owner = o.Owner; o.Archive || o.Owner != "" {
		h.task.UID = 0 // Only root can give files away.
	}
	if h.task.Memory, err = c.Cgroup.AvailableMemory(); err != nil {
		return err
	}
	if h.cgroup, err = c.Cgroup.OpenMemoryProcs(); err != nil {
		return err
	}
	defer h.cgroup.Close()
	return h.run(ctx, write)
}

func (c Container) helper(path string, o Options) helper {
	h := helper{path: path, root: c.Root, ids: c.IDs, task: task{UID: int(c.IDs.UID), Home: "/home/vcap/"}}
	if o.Privileged {
		h.task.UID, h.task.Home = 0, "/root/"
	}
	return h
}

func hostOpener(users config.User) archive.Opener {
	return func(dir string) (*os.File, error) { return confine.HostDir(dir, users.Holds) }
}

// relay hides WriteTo and ReadFrom to keep its large buffer, and so large pieces.
func relay(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, pipeSize))
	return err
}
