package image

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	refname "github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	maxArchiveBytes   = 256 << 30
	maxArchiveEntries = 100_000
	maxArchiveLinks   = 8
)

// A dockerArchive is the output of "docker save", indexed so that it is read
// once. The library's reader searches it from the start for every file.
type dockerArchive struct {
	files map[string]*io.SectionReader
	// links holds the second name of a layer that an image has twice.
	links map[string]string
}

func (p *pull) openArchive(ctx context.Context, name, tag string) (*contents, error) {
	file, err := p.openUncompressed(ctx, name)
	if err != nil {
		return nil, err
	}
	archive, err := indexArchive(file)
	if err != nil {
		return nil, fmt.Errorf("read the archive: %w", err)
	}
	text, err := archive.read("manifest.json")
	if err != nil {
		return nil, err
	}
	var images tarball.Manifest
	if err := json.Unmarshal(text, &images); err != nil {
		return nil, fmt.Errorf("read manifest.json: %w", err)
	}
	chosen, err := chooseSaved(images, tag)
	if err != nil {
		return nil, err
	}
	c := &contents{}
	if c.config, err = archive.read(chosen.Config); err != nil {
		return nil, err
	}
	for _, name := range chosen.Layers {
		layer, err := archive.open(name)
		if err != nil {
			return nil, err
		}
		open := func(_ context.Context, m *meter) (io.ReadCloser, error) {
			return io.NopCloser(io.TeeReader(layer, m)), nil
		}
		c.layers = append(c.layers, blob{size: layer.Size(), open: open})
	}
	// An archive has no manifest of the registry's kind, so it goes by its configuration.
	c.digest, _, err = v1.SHA256(bytes.NewReader(c.config))
	return c, err
}

// openUncompressed returns the named file, or a decompressed copy of it. It is
// closed when the pull ends.
func (p *pull) openUncompressed(ctx context.Context, name string) (*os.File, error) {
	file, err := openRegular(name)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = file.Close() })
	stream, compressed, err := decompress(file)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if !compressed {
		return file, nil
	}
	plain, err := p.tempFile()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = plain.Close() })
	size, err := io.Copy(plain, io.LimitReader(contextReader{ctx, stream}, maxArchiveBytes))
	if size == maxArchiveBytes {
		err = fmt.Errorf("the archive holds more than %d GiB", maxArchiveBytes>>30)
	}
	return plain, err
}

func indexArchive(file *os.File) (*dockerArchive, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	a := &dockerArchive{map[string]*io.SectionReader{}, map[string]string{}}
	entries := tar.NewReader(file)
	for range maxArchiveEntries {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return a, nil
		} else if err != nil {
			return nil, err
		}
		switch name := path.Clean(h.Name); h.Typeflag {
		case tar.TypeSymlink:
			a.links[name] = path.Join(path.Dir(name), h.Linkname)
		case tar.TypeLink:
			a.links[name] = h.Linkname
		case tar.TypeReg:
			offset, err := file.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			a.files[name] = io.NewSectionReader(file, offset, h.Size)
		}
	}
	return nil, fmt.Errorf("it has more than %d files", maxArchiveEntries)
}

func (a *dockerArchive) open(name string) (*io.SectionReader, error) {
	next := name
	for range maxArchiveLinks {
		if file, ok := a.files[path.Clean(next)]; ok {
			return io.NewSectionReader(file, 0, file.Size()), nil
		}
		next = a.links[path.Clean(next)]
	}
	return nil, invalid.New(fmt.Sprintf("the archive has no %.200q", name), `make it with "docker save", not "docker export"`)
}

func (a *dockerArchive) read(name string) ([]byte, error) {
	file, err := a.open(name)
	if err != nil {
		return nil, err
	}
	return readDocument(file)
}

// chooseSaved returns the image that has the tag, which may be empty if there is only one.
func chooseSaved(images tarball.Manifest, tag string) (tarball.Descriptor, error) {
	if tag == "" && len(images) == 1 {
		return images[0], nil
	}
	wanted, wantedErr := refname.NewTag(tag)
	var tags []string
	for _, img := range images {
		for _, text := range img.RepoTags {
			if saved, err := refname.NewTag(text); wantedErr == nil && err == nil && saved.Name() == wanted.Name() {
				return img, nil
			}
			tags = append(tags, text)
		}
	}
	class := notFound
	if wantedErr != nil {
		class = invalid
	}
	return tarball.Descriptor{}, class.New(fmt.Sprintf("the archive's tags are %.500s", fmt.Sprintf("%q", tags)), "name one as docker-archive:FILE:NAME:TAG")
}
