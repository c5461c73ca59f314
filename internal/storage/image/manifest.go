package image

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	// maxIndexDepth bounds indexes that list indexes.
	maxIndexDepth = 4
	// maxDocument bounds an index, a manifest or a configuration.
	maxDocument = 16 << 20
)

// A repository holds manifests and blobs by digest. It is a registry's or an OCI layout.
type repository interface {
	manifest(context.Context, v1.Descriptor) ([]byte, error)
	// blob reports to the meter how much has arrived.
	blob(context.Context, v1.Descriptor, *meter) (io.ReadCloser, error)
}

// resolve follows a manifest or an index to the image for this host.
func resolve(ctx context.Context, from repository, entry v1.Descriptor) (*contents, error) {
	for range maxIndexDepth {
		text, err := from.manifest(ctx, entry)
		if err != nil {
			return nil, err
		}
		var document struct {
			v1.Manifest
			Manifests []v1.Descriptor `json:"manifests"`
		}
		if err := json.Unmarshal(text, &document); err != nil {
			return nil, fmt.Errorf("read the manifest: %w", err)
		}
		if document.SchemaVersion == 1 {
			return nil, unsupported.New("the image has a manifest of Docker's schema 1", "push it again with a current tool")
		}
		if err := verify("the manifest", text, entry.Digest); err != nil {
			return nil, err
		}
		if document.Manifests == nil {
			return contentsOf(ctx, from, entry.Digest, document.Manifest)
		}
		if entry, err = hostPlatform().best(document.Manifests); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("indexes are nested more than %d deep", maxIndexDepth)
}

func contentsOf(ctx context.Context, from repository, digest v1.Hash, manifest v1.Manifest) (*contents, error) {
	if manifest.Config.Size > maxDocument {
		return nil, fmt.Errorf("the configuration is larger than %d MiB", maxDocument>>20)
	}
	c := &contents{digest: digest}
	stream, err := from.blob(ctx, manifest.Config, &meter{report: func(Progress) {}})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if c.config, err = readDocument(stream); err != nil {
		return nil, err
	}
	for _, layer := range manifest.Layers {
		open := func(ctx context.Context, m *meter) (io.ReadCloser, error) { return from.blob(ctx, layer, m) }
		c.layers = append(c.layers, blob{layer.Digest, layer.Size, open})
	}
	return c, verify("the configuration", c.config, manifest.Config.Digest)
}

func readDocument(stream io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(stream, maxDocument+1))
	if len(text) > maxDocument {
		return nil, fmt.Errorf("a manifest or configuration is larger than %d MiB", maxDocument>>20)
	}
	return text, err
}

func verify(what string, content []byte, want v1.Hash) error {
	got, _, err := v1.SHA256(bytes.NewReader(content))
	if err == nil && got != want {
		err = fmt.Errorf("%s has the digest %s, want %s", what, got, want)
	}
	return err
}
