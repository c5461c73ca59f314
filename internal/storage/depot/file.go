package depot

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/warden/warden/internal/atomicfile"
)

// maxRecordSize is well above a snapshot with every limit used in full.
const maxRecordSize = 64 << 20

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

// writeRecord replaces a record, even on a full filesystem.
func (d *Depot) writeRecord(path string, data []byte, sync atomicfile.Sync) error {
	data = append(data, '\n')
	if sync == atomicfile.NoSync {
		defer d.writeback.add(path)
	}
	return d.Reserve.Use(func() error { return atomicfile.Write(path, data, sync) })
}
