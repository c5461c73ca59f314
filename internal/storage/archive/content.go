package archive

import (
	"bytes"
	"io"
	"os"
)

const (
	blockSize = 4096
	// inodeSize is about what the kernel needs for an empty file in a tmpfs.
	inodeSize = 1024
)

var zeros [blockSize]byte

// writeContent leaves a hole for each block of zeros, so that a sparse file
// within a container's disk limit cannot fill the host's disk.
func (u *unpacker) writeContent(f *os.File, content io.Reader, size int64) error {
	var written int64 // the end of the last write
	for offset := int64(0); offset < size; {
		data := u.buffer[:min(size-offset, int64(len(u.buffer)))]
		if _, err := io.ReadFull(content, data); err != nil {
			return err
		}
		for len(data) > 0 {
			n, isHole := leadingRun(data)
			if !isHole {
				if err := u.writeAt(f, data[:n], offset); err != nil {
					return err
				}
				written = offset + int64(n)
			}
			data, offset = data[n:], offset+int64(n)
		}
	}
	if written < size {
		return f.Truncate(size)
	}
	return nil
}

// leadingRun measures the blocks at the start of data that are all zeros, or
// none of which is.
func leadingRun(data []byte) (n int, isHole bool) {
	isHole = bytes.HasPrefix(data, zeros[:])
	for n < len(data) && bytes.HasPrefix(data[n:], zeros[:]) == isHole {
		n += blockSize
	}
	return min(n, len(data)), isHole
}

func (u *unpacker) writeAt(f *os.File, data []byte, offset int64) error {
	if err := u.charge(f, (len(data)+blockSize-1)/blockSize*blockSize); err != nil {
		return err
	}
	return u.withRoom(func() error {
		_, err := f.WriteAt(data, offset)
		return err
	})
}

// create runs a system call that adds a name to dir.
func (u *unpacker) create(dir directory, call func() error) error {
	if err := u.charge(dir.File, inodeSize); err != nil {
		return err
	}
	return u.withRoom(call)
}
