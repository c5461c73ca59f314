// Package logstore is the format of a job's log: both of its streams, in the
// order and with the times at which warden-init read them, in a file of bounded size.
//
// The file is a ring of blocks, and a block is a chain of records. A record has
// a checksum and its own position in the endless log, so there is no header to
// keep in step: what is torn, or left from an earlier lap, ends its block.
// Containers outlive upgrades, so the format may not change.
package logstore

import (
	"encoding/binary"
	"hash/crc32"
)

const (
	// Size is the most that a log's file holds.
	Size = blocks * blockSize
	// HeaderSize is the size of a record without its data: the checksum of the
	// rest, the position, the time, the size of the data and the flags.
	HeaderSize = 4 + 8 + 8 + 2 + 1

	blocks    = 512
	blockSize = 32 << 10
	// maxPosition keeps sums of positions from overflowing.
	maxPosition = 1 << 62

	stderrFlag    = 1 << 0
	continuesFlag = 1 << 1
)

// A Record is a piece of one stream. It may hold many lines, or a part of one.
type Record struct {
	// Position is where the record begins in the log. Blocks are numbered from 1,
	// so that 0 comes before everything.
	Position uint64
	// Time is Unix time in nanoseconds.
	Time   int64
	Stderr bool
	// Continues means that Data goes on with the last line of its stream.
	Continues bool
	Data      []byte
}

// End returns the position that follows the record.
func (r Record) End() uint64 { return r.Position + HeaderSize + uint64(len(r.Data)) }

func (r Record) stream() int {
	if r.Stderr {
		return 1
	}
	return 0
}

// offset returns where in the file a position lies.
func offset(position uint64) int64 { return int64((position - blockSize) % Size) }

// seal writes the header into the start of encoded, where the data follows it.
func (r Record) seal(encoded []byte) {
	binary.LittleEndian.PutUint64(encoded[4:], r.Position)
	binary.LittleEndian.PutUint64(encoded[12:], uint64(r.Time))
	binary.LittleEndian.PutUint16(encoded[20:], uint16(len(r.Data)))
	if encoded[22] = 0; r.Stderr {
		encoded[22] |= stderrFlag
	}
	if r.Continues {
		encoded[22] |= continuesFlag
	}
	binary.LittleEndian.PutUint32(encoded, crc32.ChecksumIEEE(encoded[4:]))
}

// parse returns the record at the start of encoded, if a whole one is there.
func parse(encoded []byte) (r Record, valid bool) {
	if len(encoded) <= HeaderSize {
		return r, false
	}
	end := HeaderSize + int(binary.LittleEndian.Uint16(encoded[20:]))
	if end == HeaderSize || end > len(encoded) || binary.LittleEndian.Uint32(encoded) != crc32.ChecksumIEEE(encoded[4:end]) {
		return r, false
	}
	r = Record{
		Position: binary.LittleEndian.Uint64(encoded[4:]), Time: int64(binary.LittleEndian.Uint64(encoded[12:])),
		Stderr: encoded[22]&stderrFlag != 0, Continues: encoded[22]&continuesFlag != 0, Data: encoded[HeaderSize:end],
	}
	return r, r.Position >= blockSize && r.Position < maxPosition
}
