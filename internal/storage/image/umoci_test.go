//go:build !guest

package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

const (
	// netBindService is the file capability cap_net_bind_service=ep.
	netBindService = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	// aclFor33 is the ACL u::rwx,u:33:r--,g::r-x,m::r-x,o::---.
	aclFor33 = "\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x02\x00\x04\x00\x21\x00\x00\x00" +
		"\x04\x00\x05\x00\xff\xff\xff\xff\x10\x00\x05\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff"
)

// randomName has few values, so that entries often meet.
var randomName = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3), func(parts []string) string { return path.Join(parts...) })

// drawEntry returns an entry for a tree that has the given files.
func drawEntry(t *rapid.T, existing []string) tar.Header {
	h := tar.Header{
		Name: randomName.Draw(t, "name"), Format: tar.FormatPAX,
		Mode: rapid.SampledFrom([]int64{0o644, 0o700, 0o1777, 0o4755, 0}).Draw(t, "mode"),
		Uid:  rapid.IntRange(0, 2).Draw(t, "uid"), Gid: rapid.IntRange(0, 2).Draw(t, "gid"),
		ModTime: time.Unix(0, rapid.Int64Range(1e9, 1e18).Draw(t, "time")),
	}
	xattrs := []string{"user.a", "user.b", "system.posix_acl_access"}
	switch rapid.SampledFrom([]string{"file", "link", "directory", "whiteout", "symlink", "opaque", "link", "fifo"}).Draw(t, "kind") {
	case "file":
		h.Typeflag, xattrs = tar.TypeReg, append(xattrs, "security.capability")
	case "directory":
		h.Typeflag = tar.TypeDir
	case "symlink":
		h.Typeflag, xattrs = tar.TypeSymlink, nil
		h.Linkname = rapid.SampledFrom([]string{"", "/", "../", "../../../../"}).Draw(t, "prefix") + randomName.Draw(t, "target")
	case "link":
		h.Typeflag, xattrs = tar.TypeLink, nil
		h.Linkname = rapid.SampledFrom(append(existing, "a/a")).Draw(t, "source")
	case "fifo":
		h.Typeflag, xattrs = tar.TypeFifo, nil
	case "whiteout":
		return file(path.Join(path.Dir(h.Name), whiteoutPrefix+path.Base(h.Name)))
	case "opaque":
		return file(path.Join(path.Dir(h.Name), opaqueMarker))
	}
	values := map[string]string{"user.a": h.Name, "user.b": "b", "system.posix_acl_access": aclFor33, "security.capability": netBindService}
	h.PAXRecords = map[string]string{}
	for _, name := range xattrs {
		if rapid.IntRange(0, 3).Draw(t, name) == 3 {
			h.PAXRecords["SCHILY.xattr."+name] = values[name]
		}
	}
	return h
}

// umociAgrees reports whether umoci is a reference for an entry. It refuses
// a file as a parent and a hard link with no source. And it follows a layer's own
// link to apply a whiteout, which TestLayersApplyInOrder shows to lose files.
func umociAgrees(e *extractor, h tar.Header) bool {
	dir, err := securejoin.SecureJoin(e.root, path.Dir(h.Name))
	if err != nil {
		return false
	}
	if strings.HasPrefix(path.Base(h.Name), whiteoutPrefix) {
		_, err := securejoin.SecureJoinVFS(e.root, path.Dir(h.Name), lowerLinksOnly{e})
		return err == nil
	}
	if _, err := os.Stat(dir + "/."); errors.Is(err, unix.ENOTDIR) {
		return false
	}
	if h.Typeflag != tar.TypeLink {
		return true
	}
	sourceDir, _ := securejoin.SecureJoin(e.root, path.Dir(h.Linkname))
	source := path.Join(sourceDir, path.Base(h.Linkname))
	info, err := os.Lstat(source)
	return err == nil && !info.IsDir() && sourceDir == path.Join(e.root, path.Dir(h.Linkname)) &&
		!strings.HasPrefix(source+"/", path.Join(dir, path.Base(h.Name))+"/")
}

// drawImage applies each entry to the directory scratch, to learn which may follow it.
func drawImage(t *rapid.T, scratch string) v1.Image {
	root := must(os.Open(scratch))
	defer root.Close()
	img := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	for range rapid.IntRange(2, 5).Draw(t, "layers") {
		e := newExtractor(context.Background(), root)
		var headers []tar.Header
		for range rapid.IntRange(3, 12).Draw(t, "entries") {
			if h := drawEntry(t, strings.Fields(listing(scratch))); umociAgrees(e, h) {
				must(0, e.apply(&h, bytes.NewReader(nil)))
				headers = append(headers, h)
				t.Logf("%c %s %s", h.Typeflag, h.Name, h.Linkname)
			}
		}
		t.Log("end of layer")
		img = must(mutate.AppendLayers(img, static.NewLayer(tarOf(headers...), types.OCIUncompressedLayer)))
	}
	return img
}

func TestImagesEqualWhatUmociUnpacks(t *testing.T) {
	parent := ownFilesystem(t)
	defer unix.Umask(unix.Umask(0o022))
	start := time.Now().Add(-time.Hour).UnixNano()
	rapid.Check(t, func(rt *rapid.T) {
		dir := must(os.MkdirTemp(parent, ""))
		defer os.RemoveAll(dir)
		must(0, os.Mkdir(dir+"/scratch", fs.ModePerm))
		img := drawImage(rt, dir+"/scratch")
		must(0, must(layout.Write(dir+"/oci", empty.Index)).AppendImage(img, layout.WithAnnotations(map[string]string{tagAnnotation: "v1"})))
		if output, err := exec.Command("umoci", "raw", "unpack", "--image", dir+"/oci:v1", dir+"/umoci").CombinedOutput(); err != nil {
			rt.Fatalf("umoci: %v: %s", err, output)
		}
		want := describeTree(dir + "/umoci")

		var got []node
		stacked(t, must(Open(dir+"/store").Pull(t.Context(), "oci:"+dir+"/oci", nil)), func(root string) { got = describeTree(root) })
		for i := range min(len(got), len(want)) {
			// Umoci gives the present time to a directory that it has to imply, and to that one's parent.
			if want[i].modified > start {
				want[i].modified = got[i].modified
			}
			if got[i].modified > start {
				rt.Fatalf("%s has the time of the pull", got[i].name)
			}
		}
		if !slices.Equal(got, want) {
			rt.Fatalf("got\n%swant\n%s", lines(got), lines(want))
		}
	})
}

func lines(nodes []node) (text string) {
	for _, n := range nodes {
		text += fmt.Sprintf("%+v\n", n)
	}
	return text
}

// ownFilesystem returns a directory where a hundred pulls can sync without
// waiting for the rest of the machine's writes. A tmpfs would do, but takes no
// user attributes before Linux 6.6.
func ownFilesystem(t *testing.T) string {
	dir := t.TempDir()
	const script = `truncate -s 64M "$1.img" && mkfs.ext4 -q "$1.img" && mount -o loop,nobarrier "$1.img" "$1"`
	if output, err := exec.Command("sh", "-c", script, "sh", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}
