package changeset

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// The names that mean a deletion in an OCI layer.
const (
	WhiteoutPrefix = ".wh."
	OpaqueMarker   = ".wh..wh..opq"
)

// An exporter is one run of [WriteTar].
type exporter struct {
	*tar.Writer
	openMerged func() (*os.File, error)
	links      hardLinks
	buffer     []byte
}

// WriteTar writes a layer's directory as an OCI layer, the same for the same files.
//
// OCI knows no renames, so a renamed directory is written with all that it holds.
// Only then is openMerged called, for the root of an overlay whose top is this layer.
func WriteTar(ctx context.Context, w io.Writer, layer *os.File, openMerged func() (*os.File, error)) error {
	x := &exporter{tar.NewWriter(contextWriter{ctx, w}), openMerged, hardLinks{}, make([]byte, 128<<10)}
	top, err := dir{layer, "."}.openDir(".")
	if err != nil {
		return err
	}
	defer top.close()
	if err := x.writeChildren(top, dir{}); err != nil {
		return err
	}
	return x.Close()
}

// writeChildren writes what the layer has in own. Within a renamed directory it
// writes all that merged has, and own may be unset.
func (x *exporter) writeChildren(own, merged dir) error {
	listed := own
	if merged.File != nil {
		listed = merged
	}
	children, err := listed.list()
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := x.writeChild(own, merged, child.Name()); err != nil {
			return listed.failedAt(child.Name(), err)
		}
	}
	return nil
}

func (x *exporter) writeChild(own, merged dir, name string) (err error) {
	if strings.HasPrefix(name, WhiteoutPrefix) {
		return fault.Unsupported.Of(fault.Image).New("an OCI image cannot hold a name that begins with "+WhiteoutPrefix, "rename the file and commit again")
	}
	// The layer's own entry comes first, since its inode tells its other names.
	var e *entry
	if own.File != nil {
		e, err = own.lookUp(name)
	}
	if merged.File != nil && (e == nil || err != nil) {
		own = dir{}
		e, err = merged.lookUp(name)
	}
	switch {
	case err != nil:
		return err
	case e.isDeletion():
		return x.writeMarker(e.parent.path, WhiteoutPrefix+name)
	case e.kind() == unix.S_IFDIR:
		return x.writeDir(e, own, merged)
	default:
		return x.writeEntry(e)
	}
}

// writeDir takes the two views of e's parent, as writeChildren does.
func (x *exporter) writeDir(e *entry, ownParent, mergedParent dir) (err error) {
	if err := x.writeEntry(e); err != nil {
		return err
	}
	var own, merged dir
	defer func() { own.close(); merged.close() }()
	if ownParent.File != nil {
		if own, err = ownParent.openDir(e.name); err != nil {
			return err
		}
	}
	if mergedParent.File != nil {
		merged, err = mergedParent.openDir(e.name)
	} else {
		merged, err = x.markOrigin(e)
	}
	if err != nil {
		return err
	}
	return x.writeChildren(own, merged)
}

// markOrigin hides the lower directory of e's name unless e is merged with it.
// If e was renamed, it returns the view that has all its files.
func (x *exporter) markOrigin(e *entry) (merged dir, err error) {
	opaque, redirect, err := e.parent.origin(e.name)
	if err == nil && (opaque || redirect != "") {
		err = x.writeMarker(e.path, OpaqueMarker)
	}
	if err != nil || redirect == "" {
		return dir{}, err
	}
	root, err := x.openMerged()
	if err != nil {
		return dir{}, err
	}
	return dir{root, "."}.openDir(e.path)
}

func (x *exporter) writeMarker(parent, name string) error {
	return x.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path.Join(parent, name), Mode: 0o600})
}

func (x *exporter) writeEntry(e *entry) error {
	h, err := x.header(e)
	if err == nil {
		err = x.WriteHeader(h)
	}
	if err != nil || h.Size == 0 {
		return err
	}
	fd, err := e.open()
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), e.path)
	defer func() { _ = file.Close() }()
	_, err = io.CopyBuffer(x.Writer, io.LimitReader(file, h.Size), x.buffer)
	return err
}

func (x *exporter) header(e *entry) (h *tar.Header, err error) {
	h = &tar.Header{Name: e.path, Mode: int64(e.stat.Mode & 0o7777), Uid: int(e.stat.Uid), Gid: int(e.stat.Gid), ModTime: time.Unix(e.stat.Mtim.Sec, 0)}
	switch first, linked := x.links.firstPath(e); {
	case linked:
		h.Typeflag, h.Linkname = tar.TypeLink, first
	case e.kind() == unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = e.readlink()
		return h, err
	case e.kind() == unix.S_IFDIR:
		h.Typeflag, h.Name = tar.TypeDir, e.path+"/"
	case e.kind() == unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	default:
		h.Typeflag, h.Size = tar.TypeReg, e.stat.Size
	}
	xattrs, err := keptXattrs(e.parent.at(e.name))
	h.PAXRecords = map[string]string{}
	for name, value := range xattrs {
		h.PAXRecords["SCHILY.xattr."+name] = string(value)
	}
	return h, err
}
