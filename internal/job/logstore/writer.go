package logstore

import "io"

// A Writer appends to a log. It holds no data.
type Writer struct {
	File io.WriterAt
	// Position is where the next record goes. It begins as [Reader.Next].
	Position uint64
	midLine  [2]bool
}

// Append stores what follows the first [HeaderSize] bytes of buffer, and spoils
// the buffer. After an error the rest is dropped, and the log is still whole.
func (w *Writer) Append(buffer []byte, stderr bool, time int64) error {
	for len(buffer) > HeaderSize {
		room := int(blockSize - w.Position%blockSize)
		if room <= HeaderSize {
			w.Position += uint64(room)
			continue
		}
		encoded := buffer[:min(len(buffer), room)]
		r := Record{Position: w.Position, Time: time, Stderr: stderr, Data: encoded[HeaderSize:]}
		r.Continues = w.midLine[r.stream()]
		r.seal(encoded)
		if _, err := w.File.WriteAt(encoded, offset(w.Position)); err != nil {
			w.EndLines()
			return err
		}
		w.Position, w.midLine[r.stream()] = r.End(), encoded[len(encoded)-1] != '\n'
		buffer = buffer[len(r.Data):]
	}
	return nil
}

// EndLines has the next output of each stream begin a new line.
func (w *Writer) EndLines() { w.midLine = [2]bool{} }
