package rootfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/storage/changeset"
)

// Changes are what a container has written to its root. The fields are those of
// the [Options] that the root was opened with.
type Changes struct {
	Source  Source
	Builtin *Builtin
	Volume  string
	IDs     idmap.Map
}

// UpperDir returns the directory in a volume that takes a root's writes.
func UpperDir(volume string) string { return filepath.Join(volume, filepath.Base(upperDir)) }

// CopyToContainer makes the changes in the root of another container of the same
// source, in which nothing has run. That container keeps its identity.
func (c Changes) CopyToContainer(ctx context.Context, root *os.File, id Identity) error {
	between := func(vcap uint32) func(uint32) uint32 {
		from, to := diskRanges(c.IDs, vcap), diskRanges(id.IDs, vcap)
		return func(host uint32) uint32 { return hostID(to, diskID(from, host), id.IDs.Block+idmap.Nobody) }
	}
	uid, gid := c.vcapOnDisk()
	if _, err := c.replay(ctx, root, between(uid), between(gid)); err != nil {
		return err
	}
	return rewriteEtc(root, id.IDs.UID, id.IDs.UID, int(id.IDs.Block), id.files())
}

// CopyToLayer makes the changes in a root of the same source that has no id map,
// and whose upper directory is to be a layer. It returns their size.
func (c Changes) CopyToLayer(ctx context.Context, root *os.File) (size uint64, err error) {
	toDisk := func(vcap uint32) func(uint32) uint32 {
		ranges := diskRanges(c.IDs, vcap)
		return func(host uint32) uint32 { return diskID(ranges, host) }
	}
	uid, gid := c.vcapOnDisk()
	if size, err = c.replay(ctx, root, toDisk(uid), toDisk(gid)); err != nil {
		return 0, err
	}
	// One map serves all layers of a root, and the topmost tables decide on it.
	return size, rewriteEtc(root, uid, gid, 0, map[string][]byte{})
}

// vcapOnDisk returns the ids that stand for vcap in the layers. If they have no
// vcap, the container has seen the files of its own uid as vcap's.
func (c Changes) vcapOnDisk() (uid, gid uint32) {
	return cmp.Or(ownID(c.Source.Layers, passwdFile), c.IDs.UID), cmp.Or(ownID(c.Source.Layers, groupFile), c.IDs.UID)
}

// replay goes through the root's overlays one by one, since renames are recorded
// relative to the top of each.
func (c Changes) replay(ctx context.Context, root *os.File, uid, gid func(uint32) uint32) (size uint64, err error) {
	skip := map[string]bool{"dev": true, "proc": true, "sys": true, "etc/hostname": true, "etc/hosts": true, "etc/resolv.conf": true}
	overlays := map[string]changeset.Options{".": {UID: uid, GID: gid, Skip: skip}}
	if c.Source.HasBuiltin() {
		skeleton, err := c.Builtin.skeleton()
		if err != nil {
			return 0, err
		}
		for _, dir := range skeleton.programs {
			skip[filepath.Base(dir)], overlays[filepath.Base(dir)] = true, changeset.Options{UID: uid, GID: gid}
		}
	}
	for name, options := range overlays {
		copied, err := replayDir(ctx, filepath.Join(UpperDir(c.Volume), name), procPath(root)+"/"+name, options)
		if err != nil && name != "." {
			err = fmt.Errorf("in /%s: %w", name, err)
		}
		if err != nil {
			return 0, fmt.Errorf("copy the container's files: %w", err)
		}
		size += copied
	}
	return size, nil
}

func replayDir(ctx context.Context, upper, target string, o changeset.Options) (uint64, error) {
	const flags = os.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW
	from, err := os.OpenFile(upper, flags, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = from.Close() }()
	to, err := os.OpenFile(target, flags, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = to.Close() }()
	return changeset.Replay(ctx, from, to, o)
}

// rewriteEtc gives vcap these ids in a root's tables, and writes further files of /etc.
func rewriteEtc(root *os.File, uid, gid uint32, owner int, files map[string][]byte) (err error) {
	defer func() {
		if err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
			err = fault.Invalid.Of(fault.File).Errorf("the container's /etc, /etc/passwd or /etc/group is unusable: %w", err)
		}
	}()
	if err := unix.Mkdirat(int(root.Fd()), "etc", 0o755); err == nil {
		if err := unix.Fchownat(int(root.Fd()), "etc", owner, owner, 0); err != nil {
			return err
		}
	}
	etc, err := openWithin(root, "/etc", unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer func() { _ = etc.Close() }()
	users, err := readOwnAccounts(root, passwdFile)
	if err != nil {
		return err
	}
	groups, err := readOwnAccounts(root, groupFile)
	if err != nil {
		return err
	}
	users = users.withUsers(uid, "/bin/sh")
	users[users.find(nameColumn, user)][groupColumn] = strconv.FormatUint(uint64(gid), 10)
	files[passwdFile], files[groupFile] = users.bytes(), groups.withGroups(gid).bytes()
	for path, content := range files {
		if err := replaceFile(procPath(etc)+"/"+filepath.Base(path), content, owner); err != nil {
			return err
		}
	}
	return nil
}

// readOwnAccounts is readAccounts for a root that has mounts, such as /proc, where
// a link must not make the host's root read.
func readOwnAccounts(root *os.File, path string) (accounts, error) {
	file, err := openWithin(root, path, unix.O_PATH)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	_ = file.Close()
	return readAccounts(procPath(root), path)
}

func procPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// hostID and diskID go either way through a result of diskRanges.
func hostID(ranges []syscall.SysProcIDMap, disk, unmapped uint32) uint32 {
	for _, r := range ranges {
		if offset := int(disk) - r.ContainerID; offset >= 0 && offset < r.Size {
			return uint32(r.HostID + offset)
		}
	}
	return unmapped
}

func diskID(ranges []syscall.SysProcIDMap, host uint32) uint32 {
	for _, r := range ranges {
		if offset := int(host) - r.HostID; offset >= 0 && offset < r.Size {
			return uint32(r.ContainerID + offset)
		}
	}
	return idmap.Nobody
}
