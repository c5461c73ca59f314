package dea

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/archive"
	"github.com/warden/warden/proto"
)

// A droplet is an app's files on their way into a container.
type droplet struct {
	source   string
	checksum checksum
	// entry is nil unless the droplet passes through the cache.
	entry *entry
	// boundDir is empty unless the container reads the archive from a bind mount.
	boundDir string
	// path is the directory or, once fetched, the archive.
	path  string
	isDir bool
	since time.Time
}

func isURL(source string) bool {
	scheme, _, found := strings.Cut(strings.ToLower(source), "://")
	return found && (scheme == "http" || scheme == "https")
}

// newDroplet checks what can be checked before a container is made.
func (a *Agent) newDroplet(source, sum string) (d *droplet, err error) {
	d = &droplet{source: source, path: source, since: time.Now()}
	if d.checksum, err = parseChecksum(sum); err != nil {
		return nil, err
	}
	if !isURL(source) {
		info, err := os.Stat(source)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = fault.NotFound.Of(fault.File).Wrap(err)
			fallthrough
		case err != nil:
			return nil, fault.Advise(err, "a droplet is a tar archive, an HTTP URL or a directory")
		case info.IsDir() && sum != "":
			return nil, fault.Invalid.Errorf("a directory has no checksum")
		case !info.IsDir() && !info.Mode().IsRegular():
			return nil, fault.Invalid.Of(fault.File).Errorf("%q is neither a file nor a directory", source)
		}
		if d.isDir = info.IsDir(); d.isDir || !a.options.BindDroplets {
			return d, nil
		}
	}
	if d.entry, err = a.cache.entry(source, d.checksum); err != nil {
		return nil, err
	}
	if d.path = d.entry.archive(); a.options.BindDroplets {
		d.boundDir = filepath.Dir(d.path)
	}
	return d, nil
}

func (d *droplet) fetch(ctx context.Context) error {
	if d.entry != nil {
		return d.entry.fill(ctx, d.source, d.checksum, d.since)
	}
	if d.checksum == "" {
		return nil
	}
	f, err := os.Open(d.path)
	if err != nil {
		return err
	}
	defer f.Close()
	return d.checksum.copy(io.Discard, f)
}

// deliver unpacks the droplet in the container.
func (d *droplet) deliver(ctx context.Context, to *Instance) error {
	put := func(dst string, tar io.Reader) error {
		return to.server.PutFiles(ctx, &proto.PutFilesRequest{Handle: &to.Handle, Path: &dst}, tar)
	}
	if d.isDir {
		dst, err := destinationOf(d.path)
		if err != nil {
			return err
		}
		return archive.Pipe(func(w io.Writer) error { return archive.Pack(w, d.path+"/") }, func(r io.Reader) error { return put(dst, r) })
	}

	f, err := os.Open(d.path)
	if err != nil {
		return err
	}
	defer f.Close()
	tar, gzipped, err := openTar(f)
	switch {
	case err != nil:
		return err
	case d.boundDir == "":
		return put(home+"/", tar)
	case gzipped:
		return to.run(ctx, "tar zxf "+quote(d.path), asVcap)
	default:
		return to.run(ctx, "tar xf "+quote(d.path), asVcap)
	}
}

// openTar goes by content, since a URL's name says little.
func openTar(file io.Reader) (tar io.Reader, gzipped bool, err error) {
	stream := bufio.NewReaderSize(file, 64<<10)
	if head, _ := stream.Peek(2); bytes.Equal(head, []byte{0x1f, 0x8b}) {
		unzipped, err := gzip.NewReader(stream)
		if err != nil {
			return nil, false, err
		}
		stream, gzipped = bufio.NewReader(unzipped), true
	}
	const magicAt, magic = 257, "ustar"
	if head, _ := stream.Peek(magicAt + len(magic)); len(head) < magicAt || string(head[magicAt:]) != magic {
		return nil, false, fault.Invalid.Of(fault.File).New("the droplet is not a tar archive", "make one with 'tar czf', or give the directory itself")
	}
	return stream, gzipped, nil
}

// destinationOf tells a directory that is laid out as a droplet from one that
// holds just the app.
func destinationOf(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	var names []string
	for _, entry := range entries {
		if name := entry.Name(); name != "logs" && name != "tmp" {
			names = append(names, name)
		}
	}
	marks := func(name string) bool {
		return name == "staging_info.yml" || name == "droplet.yaml" || name == "startup"
	}
	if slices.ContainsFunc(names, marks) || slices.Equal(names, []string{"app"}) {
		return home + "/", nil
	}
	return home + "/app/", nil
}
