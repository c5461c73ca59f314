// Package atomicfile replaces files by rename, so that a reader finds the old
// content or the new, whole, even after the writer has crashed.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A Sync says how much of a write has reached the disk when it returns.
type Sync int

const (
	// NoSync outlasts a crash of the process, but a power cut may leave the file empty.
	NoSync Sync = iota
	// SyncFile leaves the old content or the new after a power cut.
	SyncFile
	// SyncAll also syncs the directory, and so leaves the new content.
	SyncAll
)

// Write gives path new content and mode 0600. Writers of one path must take
// turns, because they share the name [Staged]. In return, crashes leave at most
// that one file behind, and the next Write replaces it.
func Write(path string, data []byte, sync Sync) error {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	file, err := os.OpenFile(Staged(path), flags, 0o600)
	// What a crash left may be the old content, which a reader or a link still holds.
	if errors.Is(err, fs.ErrExist) {
		if err = unix.Unlink(Staged(path)); err != nil {
			return &fs.PathError{Op: "remove", Path: Staged(path), Err: err}
		}
		file, err = os.OpenFile(Staged(path), flags, 0o600)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return finish(file, path, sync, err)
}

// Staged returns the name under which [Write] prepares the next content of path.
func Staged(path string) string { return path + ".new" }

// WriteShared gives path a mode and the content that fill writes, and syncs as
// [SyncFile] does. Any number of processes may write one path at once. If fill
// fails, path stays as it was.
func WriteShared(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Chmod(mode)
	}
	return finish(file, path, SyncFile, err)
}

// finish closes file and renames it to path. It removes the file instead if
// writing it failed with err, or if it cannot be synced.
func finish(file *os.File, path string, sync Sync, err error) error {
	if err == nil && sync >= SyncFile {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = replace(file.Name(), path, sync)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	if sync == SyncAll {
		return SyncPath(filepath.Dir(path))
	}
	return nil
}

// replace renames staged to path. Ext4 and btrfs start to write a file out when it is
// renamed over another, which is most of the cost of a write that needs no sync. They
// do not when the two are exchanged.
func replace(staged, path string, sync Sync) error {
	if sync == NoSync && isRegular(path) && unix.Renameat2(unix.AT_FDCWD, staged, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) == nil {
		_ = unix.Unlink(staged) // If it stays, the next Write deals with it.
		return nil
	}
	return os.Rename(staged, path)
}

func isRegular(path string) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG
}

// SyncPath syncs a file, or the entries of a directory.
func SyncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
