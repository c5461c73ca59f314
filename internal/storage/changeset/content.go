package changeset

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// copyChunk is how much is copied between two looks at the context.
const copyChunk = 8 << 20

// copyFile makes a copy of a regular file in to, with the same holes.
func copyFile(ctx context.Context, e *entry, to dir) (copied uint64, err error) {
	target, err := unix.Openat(to.fd(), e.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return 0, os.NewSyscallError("create", err)
	}
	defer func() { err = cmp.Or(err, os.NewSyscallError("close", unix.Close(target))) }()
	if e.stat.Size == 0 {
		return 0, nil
	}
	source, err := e.open()
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(source) }()
	if hasHoles := e.stat.Blocks*512 < e.stat.Size; hasHoles {
		return copySparse(ctx, source, target, e.stat.Size)
	}
	return uint64(e.stat.Size), copyRange(ctx, source, target, 0, e.stat.Size)
}

func copySparse(ctx context.Context, source, target int, size int64) (copied uint64, err error) {
	for end := int64(0); end < size; {
		start, err := unix.Seek(source, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break // The rest is a hole.
		}
		if err == nil {
			end, err = unix.Seek(source, start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = unix.Seek(target, start, io.SeekStart)
		}
		if err != nil {
			return 0, os.NewSyscallError("seek", err)
		}
		if err := copyRange(ctx, source, target, start, end); err != nil {
			return 0, err
		}
		copied += uint64(end - start)
	}
	return copied, os.NewSyscallError("truncate", unix.Ftruncate(target, size))
}

// copyRange uses sendfile, because copy_file_range and reflinks stop at the
// border between two filesystems, and every overlay is one of its own.
func copyRange(ctx context.Context, source, target int, start, end int64) error {
	for start < end {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		n, err := unix.Sendfile(target, source, &start, int(min(end-start, copyChunk)))
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("copy", err)
		}
	}
	return nil
}
