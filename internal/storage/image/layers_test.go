package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func directory(name string, mode, modified int64) tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode, ModTime: time.Unix(modified, 0)}
}

func file(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644} }

func symlink(name, to string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: to}
}

func hardLink(name, to string) tar.Header {
	return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: to}
}

// A node is all that a container can learn about one file.
type node struct {
	name           string
	mode, uid, gid uint32
	modified       int64
	// content is a file's bytes or a link's target.
	content string
	xattrs  string
	// sameAs is the file's first name, if this is another.
	sameAs string
}

func describeTree(root string) (nodes []node) {
	firstNames := map[uint64]string{}
	must(0, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		var stat unix.Stat_t
		must(0, unix.Lstat(path, &stat))
		n := node{name: path[len(root)+1:], mode: stat.Mode, uid: stat.Uid, gid: stat.Gid, modified: stat.Mtim.Nano(), xattrs: describeXattrs(path)}
		switch entry.Type() {
		case 0:
			n.content = string(must(os.ReadFile(path)))
		case fs.ModeSymlink:
			n.content = must(os.Readlink(path))
		}
		if n.sameAs = firstNames[stat.Ino]; n.sameAs == "" {
			firstNames[stat.Ino] = n.name
		}
		nodes = append(nodes, n)
		return nil
	}))
	return nodes
}

func describeXattrs(path string) string {
	buffer := make([]byte, 1024)
	var pairs []string
	for name := range strings.SplitSeq(string(buffer[:must(unix.Llistxattr(path, buffer))]), "\x00") {
		if name != "" && name != "security.selinux" {
			pairs = append(pairs, fmt.Sprintf("%s=%x", name, buffer[:must(unix.Lgetxattr(path, name, buffer))]))
		}
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ",")
}

// summarize gives a directory's mode and time, a link's target and a file's first name.
func summarize(root string) string {
	var words []string
	for _, n := range describeTree(root) {
		switch {
		case n.mode&unix.S_IFMT == unix.S_IFDIR:
			words = append(words, fmt.Sprintf("%s/(%o@%d)", n.name, n.mode&0o7777, n.modified/1e9))
		case n.mode&unix.S_IFMT == unix.S_IFLNK:
			words = append(words, n.name+"->"+n.content)
		case n.sameAs != "":
			words = append(words, n.name+"="+n.sameAs)
		default:
			words = append(words, n.name)
		}
	}
	return strings.Join(words, " ")
}

func TestLayersApplyInOrder(t *testing.T) {
	type layers = [][]tar.Header
	data := []tar.Header{directory("data", 0o750, 10), file("data/f")}
	for title, c := range map[string]struct {
		layers layers
		want   string
	}{
		"a directory is moved and leaves a link": {
			layers{data, {symlink("data", "store"), file("data/.wh.f"), directory("store", 0o750, 10), file("store/f")}},
			"data->store store/(750@10) store/f"},
		"a whiteout does not follow its own layer's link": {
			layers{append(data, directory("other", 0o755, 20), file("other/f")), {symlink("data", "other"), file("data/.wh.f")}},
			"data->other other/(755@20) other/f"},
		"a directory becomes a file":          {layers{data, {file("data"), file("data/.wh.f")}}, "data"},
		"a file becomes an implied directory": {layers{{file("a")}, {file("a/b")}}, "a/(755@0) a/b"},
		"an implied parent keeps its attributes": {
			layers{{directory("tmp", 0o1777, 10)}, {file("tmp/x")}}, "tmp/(1777@10) tmp/x"},
		"an implied parent is a lower link": {
			layers{{directory("usr", 0o755, 10), directory("usr/bin", 0o755, 20), symlink("bin", "/usr/bin")}, {file("bin/tool")}},
			"bin->/usr/bin usr/(755@10) usr/bin/(755@20) usr/bin/tool"},
		"a hard link to a lower file that has two names": {
			layers{append(data, hardLink("a", "data/f")), {hardLink("b", "a")}}, "a b=a data/(750@10) data/f=a"},
		"an opaque marker after the layer's own files": {
			layers{data, {file("data/new"), file("data/.wh..wh..opq")}}, "data/(750@10) data/new"},
		"a directory is whited out and made again": {
			layers{data, {file(".wh.data"), directory("data", 0o700, 20), file("data/new")}}, "data/(700@20) data/new"},
		"an opaque root":                  {layers{data, {file("b"), file(".wh..wh..opq")}, {file("c")}}, "b c"},
		"whiteouts of nothing":            {layers{{file(".wh.a"), file("d/.wh.b")}, {directory("e", 0o755, 0), file("e/.wh.c")}}, "e/(755@0)"},
		"a layer comes twice":             {layers{data, {file(".wh.data")}, data}, "data/(750@10) data/f"},
		"a device hides a lower file too": {layers{data, {{Typeflag: tar.TypeChar, Name: "data/f"}}}, "data/(750@10)"},
	} {
		t.Run(title, func(t *testing.T) {
			var streams [][]byte
			for _, headers := range c.layers {
				streams = append(streams, tarOf(headers...))
			}
			stacked(t, must(Open(t.TempDir()).Pull(t.Context(), publish(t, t.TempDir(), imageOf(streams...)), nil)), func(dir string) {
				if got := summarize(dir); got != c.want {
					t.Errorf("got  %s\nwant %s", got, c.want)
				}
			})
		})
	}
}

func TestALayerMeansSomethingElseOnAnotherBase(t *testing.T) {
	s, top := Open(t.TempDir()), files("bin/tool")
	for want, base := range map[string][]byte{"a bin/tool": files("a"), "bin usr/tool": tarOf(symlink("bin", "usr"))} {
		if got := mounted(t, must(s.Pull(t.Context(), publish(t, t.TempDir(), imageOf(base, top)), nil))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestZerosTakeNoRoom(t *testing.T) {
	source := t.TempDir()
	want := make([]byte, 2<<20)
	for _, offset := range []int{0, 4095, 4096, 128<<10 - 1, 1<<20 + 7} {
		want[offset] = 1
	}
	f := must(os.Create(source + "/f"))
	must(0, writeNonzero(f, want, 0))
	must(0, f.Truncate(int64(len(want))))
	must(0, f.Close())
	for _, flags := range [][]string{{"--format=ustar"}, {"--format=gnu", "--sparse"}, {"--format=pax", "--sparse"}} {
		dir := t.TempDir()
		must(0, extractInto(dir, must(exec.Command("tar", append(flags, "-C", source, "-c", "f")...).Output())))
		var stat unix.Stat_t
		must(0, unix.Stat(dir+"/f", &stat))
		if same := bytes.Equal(must(os.ReadFile(dir+"/f")), want); !same || stat.Blocks*512 > 256<<10 {
			t.Errorf("%s: the content is right: %t; it takes %d bytes", flags, same, stat.Blocks*512)
		}
	}
}
