package joblog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
	"unicode/utf8"
)

// A Priority is a syslog facility and severity.
type Priority int

// The priorities of a job's streams.
const (
	UserInfo  Priority = 14
	UserError Priority = 11
)

const (
	systemSocket = "/dev/log"
	// maxLine is where a longer line is split. It leaves room for the header
	// within rsyslog's default of 8 KiB.
	maxLine = 7 << 10
	// patience is how long a line waits for a daemon that does not read. Lines
	// are then dropped for as long again.
	patience = 2 * time.Second
)

// A Syslog says where and how the lines of a stream are logged.
type Syslog struct {
	// Socket is a datagram socket; empty means the system's.
	Socket   string
	Tag      string
	Priority Priority
	// Bookmark is a file that records how far the stream has been logged, so
	// that the next server goes on from there.
	Bookmark *os.File
}

// Forward logs source line by line until its job has ended. Lines that the
// daemon does not take are dropped, and the first such error is returned.
func (s Syslog) Forward(ctx context.Context, source Source) error {
	var mark [8]byte
	_, _ = s.Bookmark.ReadAt(mark[:], 0) // a new one is empty, and reads as 0
	f := forwarder{Syslog: s}
	defer f.hangUp()
	var partial []byte
	next := binary.LittleEndian.Uint64(mark[:])
	remember := func() {
		binary.LittleEndian.PutUint64(mark[:], next-uint64(len(partial)))
		_, _ = s.Bookmark.WriteAt(mark[:], 0) // at worst, lines are logged twice
	}
	err := source.Follow(ctx, next, func(offset uint64, data []byte) error {
		if offset != next { // the rest of this line has been overwritten
			partial = nil
		}
		next = offset + uint64(len(data))
		partial = f.sendLines(append(partial, data...))
		remember()
		return nil
	})
	if err != nil {
		return err
	}
	if len(partial) > 0 {
		f.send(partial)
		partial = nil
		remember()
	}
	return f.firstErr
}

type forwarder struct {
	Syslog
	conn      net.Conn
	dropUntil time.Time
	firstErr  error
}

// sendLines sends the whole lines of text and returns a copy of the rest.
func (f *forwarder) sendLines(text []byte) []byte {
	for {
		line, _, whole := bytes.Cut(text[:min(len(text), maxLine+1)], []byte("\n"))
		switch {
		case whole:
			f.send(bytes.TrimSuffix(line, []byte("\r")))
			text = text[len(line)+1:]
		case len(line) > maxLine:
			end := maxLine
			for end > maxLine-utf8.UTFMax && !utf8.RuneStart(text[end]) {
				end--
			}
			f.send(text[:end])
			text = text[end:]
		default:
			return bytes.Clone(text)
		}
	}
}

func (f *forwarder) send(line []byte) {
	now := time.Now()
	if now.Before(f.dropUntil) {
		return
	}
	message := fmt.Appendf(nil, "<%d>%s warden.", f.Priority, now.Format(time.Stamp))
	message = appendText(append(appendText(message, []byte(f.Tag)), ": "...), line)
	err := f.write(message)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		f.hangUp() // the daemon may have restarted
		err = f.write(message)
	}
	if err != nil {
		f.dropUntil = time.Now().Add(patience)
		f.firstErr = cmp.Or(f.firstErr, err)
	}
}

func (f *forwarder) write(message []byte) (err error) {
	if f.conn == nil {
		if f.conn, err = net.Dial("unixgram", cmp.Or(f.Socket, systemSocket)); err != nil {
			return err
		}
	}
	_ = f.conn.SetWriteDeadline(time.Now().Add(patience))
	_, err = f.conn.Write(message)
	return err
}

func (f *forwarder) hangUp() {
	if f.conn != nil {
		_ = f.conn.Close()
		f.conn = nil
	}
}

// appendText writes control characters as rsyslog does, so that a job can
// neither forge a record nor drive the terminal of whoever reads the log.
func appendText(message, text []byte) []byte {
	for _, b := range text {
		if b < ' ' && b != '\t' || b == 0x7f {
			message = fmt.Appendf(message, "#%03o", b)
		} else {
			message = append(message, b)
		}
	}
	return message
}
