package depot

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// maxRecordSize is well above a snapshot with every limit used in full.
const maxRecordSize = 64 << 20

// Lock takes an exclusive lock that lasts while file is open. It fails with
// EWOULDBLOCK if another process keeps the lock.
func Lock(file *os.File) (err error) {
	// A killed server's lock lives on in any child that is between fork and exec.
	for range 50 {
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return err
}

// readRecord returns nil and no error for a file that does not exist.
func readRecord[T any](path string, parse func([]byte) (*T, error)) (*T, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxRecordSize))
	if err != nil {
		return nil, err
	}
	record, err := parse(bytes.TrimPrefix(data, []byte("\ufeff")))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return record, nil
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(append(data, '\n')); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// stagedSuffix marks a file's next content, which a crash can leave behind.
const stagedSuffix = ".new"

// replace gives path new content, whole or not at all.
func replace(path string, data []byte) error {
	staged := path + stagedSuffix
	err := writeSynced(staged, data)
	if err == nil {
		err = os.Rename(staged, path)
	}
	if err != nil {
		_ = os.Remove(staged)
	}
	return err
}

// ReplaceDurably gives path new content, whole or not at all, and syncs its
// directory too. A container's records can do without that: the container goes
// with the power.
func ReplaceDurably(path string, data []byte) error {
	if err := replace(path, data); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
