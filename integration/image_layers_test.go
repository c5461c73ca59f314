package integration_test

import (
	"archive/tar"
	"bytes"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// layerOfEntries has exactly the given entries, and so implies their parents. Its files are empty.
func layerOfEntries(t *testing.T, entries ...tar.Header) v1.Layer {
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for _, entry := range entries {
		mustDo(t, w.WriteHeader(&entry))
	}
	mustDo(t, w.Close())
	return static.NewLayer(stream.Bytes(), types.DockerUncompressedLayer)
}

// shellOnImage creates a container on an image of base and layers. It returns a
// function that runs a script there by Exec, as root, and gives all its output.
func shellOnImage(t *testing.T, h *harness.Host, base v1.Image, workingDir string, layers ...v1.Layer) func(script string) string {
	dir := harness.TempDir(t)
	img := must(mutate.Config(must(mutate.AppendLayers(base, layers...))(t), v1.Config{WorkingDir: workingDir}))(t)
	mustDo(t, must(layout.Write(dir, empty.Index))(t).AppendImage(img))
	c := h.Create(&proto.CreateRequest{Rootfs: new("oci:" + dir)})
	return func(script string) string {
		result := h.Ctl("exec", "--user", "root", c.Handle, "--", "/bin/sh", "-c", script)
		return result.Stdout + result.Stderr
	}
}

func TestImageLayersBuildOnEachOther(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	base := imageOn(t, h, nil, "mkdir -p tmp opt/real old; chmod 1777 tmp; ln -s real opt/bin; echo lower >old/f; touch -d @1000 opt/real")
	// Both attributes name the user 100000, whom no container has.
	const user = "\xa0\x86\x01\x00"
	attributes := map[string]string{
		"SCHILY.xattr.security.capability": "\x01\x00\x00\x03\x00\x04" + strings.Repeat("\x00", 14) + user,
		"SCHILY.xattr.system.posix_acl_access": "\x02\x00\x00\x00\x01\x00\x07\x00none\x02\x00\x04\x00" + user +
			"\x04\x00\x05\x00none\x10\x00\x05\x00none\x20\x00\x05\x00none",
	}
	sh := shellOnImage(t, h, base, "/tmp/made/here", layerOfEntries(t,
		tar.Header{Name: "tmp/x"},
		tar.Header{Name: "opt/bin/tool", Mode: 0o755, ModTime: time.Unix(2000, 0), PAXRecords: attributes},
		tar.Header{Name: "linked", Typeflag: tar.TypeLink, Linkname: "old/f"},
	), layerOfEntries(t,
		tar.Header{Name: "old", Typeflag: tar.TypeSymlink, Linkname: "opt"},
		tar.Header{Name: "old/.wh.f"},
	))
	copyExpect(t, sh("stat -c %a /tmp; readlink /opt/bin; readlink /old; stat -c %Y /opt/real /opt/real/tool; cat /linked"), "1777\nreal\nopt\n1000\n2000\nlower\n")
	copyExpect(t, sh("pwd; stat -c '%a %U' . .."), "/tmp/made/here\n755 root\n755 root\n")
	// A file with capabilities and an ACL can be copied up through the id map.
	copyExpect(t, sh("echo echo ran >>/opt/real/tool; /opt/real/tool"), "ran\n")
}
