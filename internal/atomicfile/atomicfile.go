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
// that one file behind, and the next Write reuses it.
func Write(path string, data []byte, sync Sync) error {
	file, err := os.OpenFile(Staged(path), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600)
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
		err = os.Rename(file.Name(), path)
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

// SyncPath syncs a file, or the entries of a directory.
func SyncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
