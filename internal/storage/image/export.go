package image

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"github.com/warden/warden/internal/storage/changeset"
)

// A blobSink takes the blobs of an export: the layers, lowest first, and then the configuration.
type blobSink func(d v1.Descriptor, content io.ReaderAt) error

// acquireForExport is [Store.Acquire] for a stored image that can leave this host.
func (s *Store) acquireForExport(text string) (img Image, release func(), err error) {
	var findErr error
	err = s.view(func(x *index) {
		var digest, key string
		if digest, key, findErr = x.find(text); findErr == nil {
			img = s.image(cmp.Or(x.Names[key], name{Reference: digest, Digest: digest}), x.Images[digest])
			s.users[img.version]++
		}
	})
	if err := cmp.Or(err, findErr); err != nil {
		return Image{}, nil, err
	}
	release, err = s.releaser(img), img.CheckConfig()
	if img.OnBuiltin {
		err = unsupported.New(fmt.Sprintf("image %q stands on the built-in rootfs, which is this host's own /usr, so it cannot be saved or pushed", img.Reference),
			"to get an image that runs elsewhere, commit a container that was created from an image")
	}
	if err != nil {
		release()
		return Image{}, nil, err
	}
	return img, release, nil
}

// export makes an OCI image of a stored one, and returns its manifest. The store
// keeps layers only unpacked, so their digests are not those that were pulled.
func (s *Store) export(ctx context.Context, img Image, layerType types.MediaType, sink blobSink) (*v1.Manifest, error) {
	if err := s.makeDirs(); err != nil {
		return nil, err
	}
	manifest := &v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	config := configFileOf(img)
	for i := range img.Layers {
		layer, diffID, err := s.exportLayer(ctx, img.Layers[:i+1], layerType, sink)
		if err != nil {
			return nil, fmt.Errorf("layer %d of %d: %w", i+1, len(img.Layers), err)
		}
		manifest.Layers, config.RootFS.DiffIDs = append(manifest.Layers, layer), append(config.RootFS.DiffIDs, diffID)
	}
	text, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	manifest.Config = describe(types.OCIConfigJSON, text)
	return manifest, sink(manifest.Config, bytes.NewReader(text))
}

// exportLayer packs the last of layers in a file, since its digest must go before it.
func (s *Store) exportLayer(ctx context.Context, layers []string, mediaType types.MediaType, sink blobSink) (d v1.Descriptor, diffID v1.Hash, err error) {
	file, err := s.tempFile()
	if err != nil {
		return d, diffID, err
	}
	defer file.Close()
	packed, plain := sha256.New(), sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(file, packed), 256<<10)
	if mediaType == types.OCILayer {
		compressed := gzip.NewWriter(buffered)
		err = cmp.Or(s.writeLayer(ctx, io.MultiWriter(compressed, plain), layers), compressed.Close())
	} else {
		plain, err = packed, s.writeLayer(ctx, buffered, layers)
	}
	if err := cmp.Or(err, buffered.Flush()); err != nil {
		return d, diffID, err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return d, diffID, err
	}
	d = v1.Descriptor{MediaType: mediaType, Size: size, Digest: digestOf(packed)}
	return d, digestOf(plain), sink(d, file)
}

func (s *Store) writeLayer(ctx context.Context, w io.Writer, layers []string) error {
	top, err := os.Open(layers[len(layers)-1])
	if err != nil {
		return fileError(err)
	}
	defer top.Close()
	scratch, err := os.MkdirTemp(s.tmpDir(), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	var merged *os.File
	defer func() { _ = merged.Close() }()
	return changeset.WriteTar(ctx, w, top, func() (_ *os.File, err error) {
		if merged == nil {
			lowers, upper := slices.Clone(layers), filepath.Join(scratch, "upper")
			slices.Reverse(lowers)
			if err = os.Mkdir(upper, 0o700); err == nil {
				merged, err = openStacked(lowers, upper, scratch)
			}
		}
		return merged, err
	})
}

func describe(mediaType types.MediaType, content []byte) v1.Descriptor {
	hash := sha256.New()
	hash.Write(content)
	return v1.Descriptor{MediaType: mediaType, Size: int64(len(content)), Digest: digestOf(hash)}
}

// An exportedConfig is the configuration file of an export.
type exportedConfig struct {
	Created time.Time `json:"created"`
	configFile
}

func configFileOf(img Image) *exportedConfig {
	set := func(keys []string) map[string]struct{} {
		members := map[string]struct{}{}
		for _, key := range keys {
			members[key] = struct{}{}
		}
		return members
	}
	f := &exportedConfig{Created: img.record.PulledAt.UTC()}
	f.OS, f.Architecture, f.RootFS.Type = "linux", runtime.GOARCH, "layers"
	c := &f.Config
	c.Entrypoint, c.Cmd, c.Env, c.User, c.WorkingDir = img.Entrypoint, img.Cmd, img.Env, img.User, img.WorkingDir
	c.StopSignal, c.Healthcheck, c.Volumes, c.ExposedPorts = img.StopSignal, img.Healthcheck, set(img.Volumes), set(img.ExposedPorts)
	return f
}
