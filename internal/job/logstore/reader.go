package logstore

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

// A Reader reads a log that may be growing. Whatever the file holds, no call
// reads more than a few times [Size].
type Reader struct {
	file   io.ReaderAt
	buffer []byte
	// newest is the number of the last block that is known to have begun.
	newest uint64
	// at is the position of the first byte that is still wanted.
	at    uint64
	since int64
	// skipping marks the streams whose current line began before what is wanted.
	skipping [2]bool
	missed   bool
}

// NewReader returns a reader of all that the log holds.
func NewReader(file io.ReaderAt) (*Reader, error) {
	r := &Reader{file: file, buffer: make([]byte, blockSize)}
	for slot := range uint64(blocks) {
		number, err := r.numberIn(slot + 1)
		if err != nil {
			return nil, err
		}
		r.newest = max(r.newest, number)
	}
	return r, nil
}

// Next returns where a new [Writer] begins: in a block of its own, past any torn record.
func (r *Reader) Next() uint64 { return (r.newest + 1) * blockSize }

// Position returns how far the reader has come, for [Reader.Resume].
func (r *Reader) Position() uint64 { return r.at }

// Resume has the reader begin where another left off.
func (r *Reader) Resume(position uint64) { r.at = position }

// Since leaves out the lines that began before a time.
func (r *Reader) Since(time int64) { r.since = time }

// Tail has the reader begin with the last n lines.
func (r *Reader) Tail(n uint64) error {
	for number := r.newest; number >= r.oldest(); number-- {
		records, err := r.block(number)
		if err != nil {
			return err
		}
		for _, record := range slices.Backward(records) {
			for i := len(record.Data); i >= 0; i-- {
				if n > 0 && record.beginsLine(i) {
					n--
				}
				if n == 0 {
					r.at, r.skipping = record.Position+HeaderSize+uint64(i), [2]bool{true, true}
					return nil
				}
			}
		}
	}
	return nil
}

// beginsLine reports whether a line begins at Data[i].
func (r Record) beginsLine(i int) bool {
	if i == 0 {
		return !r.Continues
	}
	return i < len(r.Data) && r.Data[i-1] == '\n'
}

// Read emits what has been written since the last call, a block at a time. The
// records are valid during the call that gets them. missed says that output
// before them was overwritten or damaged before this reader came to it.
func (r *Reader) Read(emit func(records []Record, missed bool) error) error {
	// First, so that every block but the newest is complete when it is read.
	if err := r.findNewest(); err != nil {
		return err
	}
	for number := max(r.at/blockSize, r.oldest()); number <= r.newest; number++ {
		records, err := r.block(number)
		if err != nil {
			return err
		}
		if len(records) == 0 {
			continue
		}
		// A writer leaves no block out. At the end of one, at may lie in the next.
		if lost := number > r.at/blockSize+1 || number > r.at/blockSize && number == r.oldest(); lost && number > 1 {
			r.missed = r.at > 0
			records[0] = records[0].fromLineStart()
		}
		if records = r.wanted(records); len(records) > 0 {
			if err := emit(records, r.missed); err != nil {
				return err
			}
			r.missed = false
		}
	}
	return nil
}

// fromLineStart drops the end of a line whose start is lost, unless that is all there is.
func (r Record) fromLineStart() Record {
	if end := bytes.IndexByte(r.Data, '\n') + 1; r.Continues {
		r = r.from(end)
	}
	r.Continues = false
	return r
}

// from drops the first n bytes of data.
func (r Record) from(n int) Record {
	if n > 0 {
		r.Continues, r.Position, r.Data = r.Data[n-1] != '\n', r.Position+uint64(n), r.Data[n:]
	}
	return r
}

// wanted cuts records down to what the reader asked for, and moves it past them.
func (r *Reader) wanted(records []Record) []Record {
	kept := records[:0]
	for _, record := range records {
		if record.End() <= r.at {
			continue
		}
		record = record.from(int(r.at - min(r.at, record.Position+HeaderSize)))
		r.at = record.End()
		skipping := &r.skipping[record.stream()]
		if record.Time < r.since {
			*skipping = true
			continue
		}
		if *skipping && record.Continues {
			end := bytes.IndexByte(record.Data, '\n') + 1
			if end == 0 {
				continue
			}
			record = record.from(end)
		}
		if *skipping = false; len(record.Data) > 0 {
			kept = append(kept, record)
		}
	}
	return kept
}

func (r *Reader) oldest() uint64 { return max(r.newest, blocks) - blocks + 1 }

func (r *Reader) findNewest() error {
	for range blocks {
		number, err := r.numberIn(r.newest + 1)
		if err != nil || number <= r.newest {
			return err
		}
		r.newest = number
	}
	return nil
}

// numberIn returns the number of the block that is now in the place of the given one, or 0.
func (r *Reader) numberIn(number uint64) (uint64, error) {
	encoded, err := r.load(number)
	if first, valid := parse(encoded); valid && offset(first.Position) == offset(number*blockSize) {
		return first.Position / blockSize, err
	}
	return 0, err
}

// block returns the records of a block, up to the first that is not intact.
func (r *Reader) block(number uint64) (records []Record, err error) {
	encoded, err := r.load(number)
	for position := number * blockSize; ; {
		record, valid := parse(encoded)
		if !valid || record.Position != position {
			return records, err
		}
		records, position, encoded = append(records, record), record.End(), encoded[HeaderSize+len(record.Data):]
	}
}

func (r *Reader) load(number uint64) ([]byte, error) {
	n, err := r.file.ReadAt(r.buffer, offset(number*blockSize))
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return r.buffer[:n], err
}
