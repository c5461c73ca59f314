package image

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	refname "github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Push sends an image to a registry under a tag, and returns the digest that it
// has there. It reports each layer once the registry has it.
func (s *Store) Push(ctx context.Context, reference, destination string, report func(Progress)) (digest string, err error) {
	tag, err := refname.NewTag(strings.TrimPrefix(destination, "docker://"))
	if err != nil || len(destination) > maxReference {
		return "", invalid.New(fmt.Sprintf("%.200q is not a place to push to", destination), "write it as docker://REGISTRY/NAME[:TAG]")
	}
	img, release, err := s.acquireForExport(reference)
	if err != nil {
		return "", err
	}
	defer release()
	r := &registry{Store: s, name: tag.Context()}
	if digest, err = r.push(ctx, img, tag, report); err != nil {
		return "", fmt.Errorf("push %s to %s: %w", img.Reference, tag, err)
	}
	return digest, nil
}

func (r *registry) push(ctx context.Context, img Image, tag refname.Tag, report func(Progress)) (digest string, err error) {
	if err := r.request(ctx, func(ctx context.Context) (err error) {
		r.client, err = logIn(ctx, r.name, transport.PushScope)
		return err
	}); err != nil {
		return "", err
	}
	manifest, err := r.export(ctx, img, types.OCILayer, func(d v1.Descriptor, content io.ReaderAt) error {
		sent, err := r.upload(ctx, d, content)
		if err == nil && d.MediaType.IsLayer() {
			report(Progress{Layer: d.Digest.String(), Done: uint64(d.Size), Total: uint64(d.Size), Cached: !sent})
		}
		return err
	})
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(manifest)
	if err != nil {
		return "", err
	}
	return describe(manifest.MediaType, text).Digest.String(), r.request(ctx, func(ctx context.Context) error {
		return remote.Put(tag, rawManifest(text), r.writeOptions(ctx)...)
	})
}

// writeOptions turn the library's retries off, as those of a pull are.
func (r *registry) writeOptions(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithTransport(r.client.Transport), remote.WithRetryBackoff(remote.Backoff{Steps: 1})}
}

// upload sends a blob unless the registry has it. An attempt may take as long as
// the registry goes on reading.
func (r *registry) upload(ctx context.Context, d v1.Descriptor, content io.ReaderAt) (sent bool, err error) {
	for failures := 0; ; failures++ {
		attempt, cancel := context.WithCancelCause(ctx)
		blob := &outgoingBlob{descriptor: d, content: content, patience: r.patience.silence}
		blob.silence = time.AfterFunc(blob.patience, func() { cancel(unavailable.Errorf("the registry was silent for %v", blob.patience)) })
		layer, err := partial.CompressedToLayer(blob)
		if err == nil {
			err = registryError(remote.WriteLayer(r.name, layer, r.writeOptions(attempt)...))
		}
		ended := context.Cause(attempt)
		blob.silence.Stop()
		cancel(nil)
		if err == nil {
			return blob.opened, nil
		} else if ended != nil || !r.patience.wait(ctx, err, failures) {
			return false, cmp.Or(ended, err)
		}
	}
}

// An outgoingBlob is a blob as the library uploads it. Every read puts silence off.
type outgoingBlob struct {
	descriptor v1.Descriptor
	content    io.ReaderAt
	silence    *time.Timer
	patience   time.Duration
	opened     bool
}

func (b *outgoingBlob) Digest() (v1.Hash, error)            { return b.descriptor.Digest, nil }
func (b *outgoingBlob) Size() (int64, error)                { return b.descriptor.Size, nil }
func (b *outgoingBlob) MediaType() (types.MediaType, error) { return b.descriptor.MediaType, nil }

func (b *outgoingBlob) Compressed() (io.ReadCloser, error) {
	b.opened = true
	return io.NopCloser(io.NewSectionReader(b, 0, b.descriptor.Size)), nil
}

func (b *outgoingBlob) ReadAt(p []byte, offset int64) (int, error) {
	b.silence.Reset(b.patience)
	return b.content.ReadAt(p, offset)
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)      { return m, nil }
func (rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }
