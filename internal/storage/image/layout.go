package image

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const tagAnnotation = "org.opencontainers.image.ref.name"

// An ociLayout is the path of a directory in the OCI image layout.
type ociLayout string

func openLayout(ctx context.Context, dir, tag string) (*contents, error) {
	text, err := readDocumentFile(filepath.Join(dir, "index.json"))
	if err != nil {
		return nil, err
	}
	list, err := v1.ParseIndexManifest(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("read index.json: %w", err)
	}
	entry, err := chooseTag(list.Manifests, tag)
	if err != nil {
		return nil, err
	}
	return resolve(ctx, ociLayout(dir), entry)
}

// chooseTag returns the entry that has the tag and suits this host. The tag may
// be empty if there is only one image to choose.
func chooseTag(entries []v1.Descriptor, tag string) (v1.Descriptor, error) {
	tags, digests := map[string]bool{}, map[v1.Hash]bool{}
	var matches []v1.Descriptor
	for _, entry := range entries {
		name := entry.Annotations[tagAnnotation]
		if name != "" && hostPlatform().rank(entry.Platform) > 0 {
			tags[name], digests[entry.Digest] = true, true
		}
		if tag == "" || tag == name {
			matches = append(matches, entry)
		}
	}
	const advice = "name one as oci:DIR:TAG"
	choices := fmt.Sprintf("the layout's tags are %.500s", fmt.Sprintf("%q", slices.Sorted(maps.Keys(tags))))
	switch {
	case tag == "" && len(tags) > 1 && len(digests) > 1:
		return v1.Descriptor{}, invalid.New(choices, advice)
	case tag != "" && len(matches) == 0:
		return v1.Descriptor{}, notFound.New(choices, advice)
	default:
		return hostPlatform().best(matches)
	}
}

// path is safe for any digest, since a v1.Hash is checked when it is parsed.
func (l ociLayout) path(digest v1.Hash) string {
	return filepath.Join(string(l), "blobs", digest.Algorithm, digest.Hex)
}

func (l ociLayout) manifest(_ context.Context, entry v1.Descriptor) ([]byte, error) {
	return readDocumentFile(l.path(entry.Digest))
}

func (l ociLayout) blob(_ context.Context, entry v1.Descriptor, m *meter) (io.ReadCloser, error) {
	file, err := openRegular(l.path(entry.Digest))
	if err != nil {
		return nil, err
	}
	return readCloser{io.TeeReader(file, m), file}, nil
}

func readDocumentFile(path string) ([]byte, error) {
	file, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readDocument(file)
}
