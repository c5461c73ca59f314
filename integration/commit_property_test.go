//go:build !guest

package integration_test

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// A containerTree is a directory of a running container, seen from the host.
type containerTree struct {
	dir string
	// block and vcap are host ids.
	block, vcap uint32
}

// treeOf finds the container's root through its init.
func treeOf(t *testing.T, h *harness.Host, handle, dir string) containerTree {
	t.Helper()
	id := h.Ctl("exec", handle, "--", "hostname").Stdout
	for _, pid := range h.Procs() {
		root := fmt.Sprintf("/proc/%d/root", pid)
		if name, _ := os.ReadFile(root + "/etc/hostname"); string(name) == id && id != "" {
			owner := func(path string) uint32 { return must(os.Stat(root + path))(t).Sys().(*syscall.Stat_t).Uid }
			if comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); strings.Contains(string(comm), "init") {
				return containerTree{root + dir, owner("/etc/hostname"), owner("/home/vcap")}
			}
		}
	}
	t.Fatalf("found no init of %s, whose name is %q", handle, id)
	return containerTree{}
}

func (c containerTree) owner(host uint32) string {
	if host == c.vcap {
		return "vcap"
	}
	return fmt.Sprint(int64(host) - int64(c.block))
}

// changeAtRandom makes changes of every kind. Many fail, which does no harm.
func (c containerTree) changeAtRandom(r *rand.Rand, count int) {
	anyID := func() uint32 { return []uint32{c.block, c.block + 33, c.block + 65534, c.vcap}[r.IntN(4)] }
	anyPath := func() string {
		path := c.dir
		for range 1 + r.IntN(4) {
			path += "/" + string(rune('a'+r.IntN(3)))
			if info, err := os.Lstat(path); err != nil || !info.IsDir() {
				break // so that no link is ever followed
			}
		}
		return path
	}
	for range count {
		path, other := anyPath(), anyPath()
		info, err := os.Lstat(path)
		plain := err == nil && (info.IsDir() || info.Mode().IsRegular())
		switch op := r.IntN(20); {
		case op < 4:
			_ = unix.Rename(path, other)
		case op == 4:
			_ = unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, other, unix.RENAME_EXCHANGE)
		case op == 5:
			_ = os.Link(path, other)
		case err != nil:
			c.makeAtRandom(r, path)
			_ = os.Lchown(path, int(anyID()), int(anyID()))
		case op == 6:
			_ = os.RemoveAll(path)
		case op == 7:
			_, _, _ = os.RemoveAll(path), os.Mkdir(path, 0o755), os.Lchown(path, int(anyID()), int(anyID()))
		case op < 10:
			_ = os.Lchown(path, int(anyID()), int(anyID()))
		case !plain:
			_ = os.Remove(path)
		case op < 12:
			_ = unix.Chmod(path, r.Uint32N(0o10000))
		case op == 12:
			_ = unix.Setxattr(path, "user."+string(rune('a'+r.IntN(2))), fmt.Append(nil, r.Int()), 0)
		case op == 13:
			_, _ = unix.Removexattr(path, "user.a"), unix.Removexattr(path, "system.posix_acl_default")
		case op == 14:
			_ = unix.Setxattr(path, "system.posix_acl_"+[]string{"access", "default"}[r.IntN(2)], aclFor(anyID(), anyID()), 0)
		case op == 15 && !info.IsDir():
			netRaw := []uint32{0x03000001, 1 << unix.CAP_NET_RAW, 0, 0, 0, c.block}
			value, _ := binary.Append(nil, binary.LittleEndian, netRaw)
			_ = unix.Setxattr(path, "security.capability", value, 0)
		case op == 16:
			_ = os.Chtimes(path, time.Time{}, time.Unix(r.Int64N(1<<31), r.Int64N(1e9)))
		case !info.IsDir():
			writeAtRandom(r, path)
		}
	}
}

func (containerTree) makeAtRandom(r *rand.Rand, path string) {
	switch r.IntN(8) {
	case 0:
		_ = os.Symlink([]string{"a", "../b", "/etc", "/missing"}[r.IntN(4)], path)
	case 1:
		_ = unix.Mkfifo(path, 0o640)
	case 2, 3, 4:
		_ = os.Mkdir(path, 0o755)
	default:
		writeAtRandom(r, path)
	}
}

// writeAtRandom often leaves holes, also at the end.
func writeAtRandom(r *rand.Rand, path string) {
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644); err == nil {
		_, _ = file.WriteAt(fmt.Append(nil, r.Int()), r.Int64N(3)*r.Int64N(50_000))
		if r.IntN(3) == 0 {
			_ = file.Truncate(r.Int64N(2) * 70_000)
		}
		_ = file.Close()
	}
}

type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

func aclFor(uid, gid uint32) []byte {
	const none = 1<<32 - 1
	value, _ := binary.Append([]byte{2, 0, 0, 0}, binary.LittleEndian,
		[]aclEntry{{1, 7, none}, {2, 5, uid}, {4, 5, none}, {8, 4, gid}, {16, 7, none}, {32, 0, none}})
	return value
}

// describe returns a line for each file but sockets, with all that a copy must keep.
func (c containerTree) describe(t *testing.T, precision time.Duration, links bool) map[string]string {
	t.Helper()
	files, firstNames := map[string]string{}, map[[2]uint64]string{}
	mustDo(t, filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSocket {
			return err
		}
		info, name := must(entry.Info())(t), strings.TrimPrefix(path, c.dir)
		stat := info.Sys().(*syscall.Stat_t)
		line := fmt.Sprintln(info.Mode(), c.owner(stat.Uid), c.owner(stat.Gid), info.ModTime().Truncate(precision).UnixNano(), c.xattrs(path))
		if inode := [2]uint64{stat.Dev, stat.Ino}; links && firstNames[inode] == "" {
			firstNames[inode] = name
		} else if links {
			line += "a link to " + firstNames[inode]
		}
		if target, err := os.Readlink(path); err == nil {
			line += " -> " + target
		} else if info.Mode().IsRegular() {
			line += fmt.Sprintf(" %.6x", sha256.Sum256(must(os.ReadFile(path))(t)))
		}
		files[name] = line
		return nil
	}))
	return files
}

func (c containerTree) xattrs(path string) (list []string) {
	for _, name := range []string{"user.a", "user.b", "security.capability", "system.posix_acl_access", "system.posix_acl_default"} {
		value := make([]byte, 256)
		size, err := unix.Lgetxattr(path, name, value)
		if err != nil {
			continue
		}
		text := fmt.Sprintf("%x", value[:size])
		for _, id := range []uint32{c.block, c.block + 33, c.block + 65534, c.vcap} {
			text = strings.ReplaceAll(text, fmt.Sprintf("%x", binary.LittleEndian.AppendUint32(nil, id)), "<"+c.owner(id)+">")
		}
		list = append(list, name+"="+text)
	}
	return list
}

func wantSameTree(t *testing.T, what string, got, want map[string]string) {
	t.Helper()
	both := maps.Clone(want)
	maps.Copy(both, got)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if got[name] != want[name] {
			t.Errorf("%s has %q as\n%q, want\n%q", what, name, got[name], want[name])
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

// Each generation is a container of the last one's commit, so it changes files,
// and renames directories, that lower layers have changed and renamed before.
func TestCopiesHaveTheOriginalsFiles(t *testing.T) {
	t.Parallel()
	const tree = "mkdir -p $0/a/a/a $0/a/b $0/b/a $0/b/c/c $0/c/b; for d in $(find $0 -type d); do [ -e $d/c ] || echo $d >$d/c; done"
	h := harness.Start(t)
	withVcap := harness.NewBusybox(t)
	h.Sh(`cd "$1"; mkdir etc; echo vcap:x:500:600::/home/vcap:/bin/sh >etc/passwd; echo vcap:x:600: >etc/group; sh -c "$2" t; chown -R 500:600 t/a`, withVcap, tree)
	for i, base := range []struct{ name, rootfs, dir string }{
		{"busybox", harness.Busybox(t), "/t"}, {"own-vcap", withVcap, "/t"}, {"built-in", "", "/t"}, {"built-in-usr", "", "/usr/t"},
	} {
		t.Run(base.name, func(t *testing.T) {
			h, r := h.For(t), rand.New(rand.NewPCG(17, uint64(i)))
			c := h.Create(&proto.CreateRequest{Rootfs: &base.rootfs})
			rootfsExpect(t, c.RunAsRoot(fmt.Sprintf("[ -e %s ] || sh -c '%s' %[1]s", base.dir, tree)), "")
			for generation := range 6 {
				original := treeOf(t, h, c.Handle, base.dir)
				if generation > 0 || base.rootfs == withVcap {
					original.changeAtRandom(r, 15*generation+10)
				}
				if generation == 3 { // A socket in the place of a lower file must not bring that back.
					mustDo(t, os.RemoveAll(original.dir+"/c"))
					socket := must(net.ListenUnix("unix", &net.UnixAddr{Name: original.dir + "/c"}))(t)
					socket.SetUnlinkOnClose(false)
					mustDo(t, socket.Close())
				}
				check := func(what, handle string, precision time.Duration, links bool) {
					wantSameTree(t, fmt.Sprint(what, " of generation ", generation),
						treeOf(t, h, handle, base.dir).describe(t, precision, links), original.describe(t, precision, links))
				}
				clone := must(c.Client.Clone(h.Context(), &proto.CloneRequest{Handle: &c.Handle}))(t)
				check("the clone", clone.GetHandle(), 0, true)
				// The clone's upper directory must be as good as the original's.
				image := must(c.Client.Commit(h.Context(), &proto.CommitRequest{Handle: clone.Handle, Name: &base.name}))(t)
				next := h.Create(&proto.CreateRequest{Rootfs: image.Reference})
				check("the commit", next.Handle, 0, true)
				if base.rootfs != "" && generation%2 == 1 {
					file := harness.TempDir(t) + "/image.tar"
					rootfsExpect(t, h.Ctl("image", "save", image.GetReference(), file), "")
					loaded := h.Create(&proto.CreateRequest{Rootfs: new("docker-archive:" + file)})
					// A tar cannot link a file of a renamed directory to its name in a lower layer.
					check("the saved image", loaded.Handle, time.Second, generation == 1 && base.rootfs != withVcap)
					loaded.Destroy()
				}
				mustDo(t, c.Client.Destroy(h.Context(), clone.GetHandle()))
				c.Destroy()
				c = next
			}
			c.Destroy()
		})
	}
}
