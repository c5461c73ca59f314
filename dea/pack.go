package dea

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"

	"github.com/warden/warden/internal/storage/archive"
)

// Pack fetches a droplet as [Agent.Start] would, and writes it as an archive that
// starts the same app. An archive is written as it is.
func (a *Agent) Pack(ctx context.Context, w io.Writer, source, checksum string) error {
	d, err := a.newDroplet(source, checksum)
	if err != nil {
		return err
	}
	if err := d.fetch(ctx); err != nil {
		return err
	}
	if !d.isDir {
		file, err := os.Open(d.path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(w, file)
		return err
	}
	destination, err := destinationOf(d.path)
	if err != nil {
		return err
	}
	pack := func(w io.Writer) error { return archive.Pack(w, d.path+"/") }
	if destination == home+"/" {
		return pack(w)
	}
	return archive.Pipe(pack, func(r io.Reader) error { return moveInto(path.Base(destination), w, r) })
}

// moveInto copies an archive, with its files beneath dir.
func moveInto(dir string, w io.Writer, r io.Reader) error {
	in, out := tar.NewReader(r), tar.NewWriter(w)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return err
		}
		if header.Name = path.Join(dir, header.Name); header.Typeflag == tar.TypeLink {
			header.Linkname = path.Join(dir, header.Linkname)
		}
		header.Format = tar.FormatPAX // The longer name may not fit the format that it had.
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
}
