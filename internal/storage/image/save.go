package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"

	refname "github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/feature"
)

// Save writes an image as a tar file that is an OCI layout and a Docker archive
// at once, as "docker save" does. Tag is the name that it is loaded under, and by
// default follows from the reference.
func (s *Store) Save(ctx context.Context, reference, tag string, w io.Writer) error {
	img, release, err := s.acquireForExport(reference)
	if err != nil {
		return err
	}
	defer release()
	if tag, err = savedTag(img.Reference, tag); err != nil {
		return err
	}
	a := &archiveWriter{tar.NewWriter(w), map[string]bool{}}
	manifest, err := s.export(ctx, img, types.OCIUncompressedLayer, a.addBlob)
	if err == nil {
		err = a.finish(manifest, tag)
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", img.Reference, err)
	}
	return nil
}

// savedTag returns a name in full, or none for an image that has only a path or a digest.
func savedTag(reference, wanted string) (string, error) {
	text := strings.TrimPrefix(wanted, "docker://")
	if name, ok := strings.CutPrefix(reference, "docker://"); ok {
		text = cmp.Or(text, name)
	} else if name, ok := strings.CutPrefix(reference, feature.CommitScheme); ok {
		name, _ = owner.Cut(name)
		text = cmp.Or(text, "localhost/"+name)
	}
	tag, err := refname.NewTag(text)
	switch {
	case err != nil && wanted != "":
		return "", invalid.New(fmt.Sprintf("%.200q is not a tag for an image", wanted), "write it as NAME[:TAG]")
	case err != nil:
		return "", nil
	case strings.HasPrefix(text, "localhost/"): // The library may take that for a user of Docker Hub.
		return strings.TrimSuffix(text, ":"+tag.TagStr()) + ":" + tag.TagStr(), nil
	case tag.RegistryStr() == refname.DefaultRegistry:
		return strings.TrimPrefix(tag.Name(), "index."), nil
	default:
		return tag.Name(), nil
	}
}

// An archiveWriter writes each name once, though an image may have a layer twice.
type archiveWriter struct {
	*tar.Writer
	written map[string]bool
}

func blobPath(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }

func (a *archiveWriter) addBlob(d v1.Descriptor, content io.ReaderAt) error {
	return a.add(blobPath(d), io.NewSectionReader(content, 0, d.Size), d.Size)
}

func (a *archiveWriter) add(name string, content io.Reader, size int64) error {
	if a.written[name] {
		return nil
	}
	a.written[name] = true
	if err := a.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: size}); err != nil {
		return err
	}
	_, err := io.Copy(a.Writer, content)
	return err
}

func addJSON[T v1.IndexManifest | tarball.Manifest | map[string]string](a *archiveWriter, name string, document T) error {
	text, err := json.Marshal(document)
	if err != nil {
		return err
	}
	return a.add(name, bytes.NewReader(text), int64(len(text)))
}

// finish writes what tells a reader of either format where the image is.
func (a *archiveWriter) finish(manifest *v1.Manifest, tag string) error {
	text, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	entry, docker := describe(manifest.MediaType, text), tarball.Descriptor{Config: blobPath(manifest.Config)}
	for _, layer := range manifest.Layers {
		docker.Layers = append(docker.Layers, blobPath(layer))
	}
	if tag != "" {
		docker.RepoTags = []string{tag}
		entry.Annotations = map[string]string{"io.containerd.image.name": tag, "org.opencontainers.image.ref.name": tag}
	}
	return cmp.Or(a.addBlob(entry, bytes.NewReader(text)),
		addJSON(a, "index.json", v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{entry}}),
		addJSON(a, "manifest.json", tarball.Manifest{docker}),
		addJSON(a, "oci-layout", map[string]string{"imageLayoutVersion": "1.0.0"}),
		a.Close())
}
