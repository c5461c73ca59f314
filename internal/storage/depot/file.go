package depot

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/atomicfile"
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

// writeRecord replaces a record, which ends in a newline for those who read it.
func writeRecord(path string, data []byte, sync atomicfile.Sync) error {
	return atomicfile.Write(path, append(data, '\n'), sync)
}
