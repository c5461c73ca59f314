package image

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
)

var zeroBlock [4096]byte

// writeSparse makes a new file with a hole for each block of zeros. Most tools
// that build layers write a sparse file's holes out in full.
func writeSparse(name string, content io.Reader, buffer []byte) (err error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	var size int64
	for {
		n, readErr := io.ReadFull(content, buffer)
		if err := writeNonzero(file, buffer[:n], size); err != nil {
			return err
		}
		size += int64(n)
		// If the tar is cut short, its reader says so again at the next entry.
		if errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF) {
			return file.Truncate(size)
		} else if readErr != nil {
			return readErr
		}
	}
}

// writeNonzero makes one write for each run of blocks that are not all zeros.
func writeNonzero(file *os.File, data []byte, offset int64) error {
	start, end := 0, 0
	flush := func() error {
		_, err := file.WriteAt(data[start:end], offset+int64(start))
		return err
	}
	for block := range slices.Chunk(data, len(zeroBlock)) {
		if bytes.Equal(block, zeroBlock[:len(block)]) {
			if err := flush(); err != nil {
				return err
			}
			start = end + len(block)
		}
		end += len(block)
	}
	return flush()
}
