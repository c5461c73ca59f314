package inittool

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"syscall"
)

// A record is a length of four bytes, and then fields with NULs between them.
// The first field is its kind.
const (
	headerSize = 4
	maxRecord  = 128 << 10
)

// ErrMalformed means that output did not come from a tool.
var ErrMalformed = errors.New("malformed record")

// A Record is an [*Entry], a [*Change], [*Watching] or a [*Failure].
type Record interface{ fields() []string }

// An Entry describes a file. That of a link has the type and permissions of what
// the link leads to, if that exists.
type Entry struct {
	Path         string
	Mode         fs.FileMode
	Size         int64
	Modified     int64 // Unix time in nanoseconds
	Owner, Group string
	Target       string   // empty unless the file is a link
	Metadata     []string // KEY=VALUE
}

func (e *Entry) fields() []string {
	return append([]string{"entry", e.Path, decimal(e.Mode), decimal(e.Size), decimal(e.Modified), e.Owner, e.Group, e.Target,
		strconv.Itoa(len(e.Metadata))}, e.Metadata...)
}

// A ChangeKind is what happened to a file.
type ChangeKind string

// The kinds of change. A file that is moved is Renamed under its old name, and
// Created under its new one.
const (
	Created     ChangeKind = "create"
	Written     ChangeKind = "write"
	Removed     ChangeKind = "remove"
	Renamed     ChangeKind = "rename"
	ModeChanged ChangeKind = "chmod"
)

// A Change happened to the file Name, which is relative to the watched directory.
type Change struct {
	Kind  ChangeKind
	Name  string
	Entry *Entry // nil if the file is gone
}

func (c *Change) fields() []string {
	fields := []string{"change", string(c.Kind), c.Name, ""}
	if c.Entry != nil {
		fields = append(fields[:3], c.Entry.fields()...)
	}
	return fields
}

// Watching says that no change is missed from now on.
type Watching struct{}

func (*Watching) fields() []string { return []string{"watching"} }

// A Failure is the last record of a tool that fails.
type Failure struct {
	Errno   syscall.Errno // 0 if no system call failed
	Message string
}

func (f *Failure) fields() []string { return []string{"failure", decimal(f.Errno), f.Message} }
func (f *Failure) Error() string    { return f.Message }

// Append appends the encoding of r.
func Append(b []byte, r Record) []byte {
	body := strings.Join(r.fields(), "\x00")
	return append(binary.BigEndian.AppendUint32(b, uint32(len(body))), body...)
}

// ReadRecord reads one record and nothing after it. The container chooses what a
// tool writes, so it takes any bytes. At the end of r it returns [io.EOF], or
// within a record [io.ErrUnexpectedEOF].
func ReadRecord(r io.Reader) (Record, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxRecord {
		return nil, ErrMalformed
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	} else if err != nil {
		return nil, err
	}
	p := parser{fields: strings.Split(string(body), "\x00")}
	if record := p.record(); !p.failed {
		return record, nil
	}
	return nil, ErrMalformed
}

type parser struct {
	fields []string
	failed bool
}

func (p *parser) record() Record {
	switch p.text() {
	case "entry":
		return p.entry()
	case "change":
		change := &Change{Kind: ChangeKind(p.text()), Name: p.text()}
		if p.text() == "entry" {
			change.Entry = p.entry()
		}
		return change
	case "watching":
		return &Watching{}
	case "failure":
		return &Failure{Errno: syscall.Errno(p.number()), Message: p.text()}
	}
	p.failed = true
	return nil
}

func (p *parser) entry() *Entry {
	e := &Entry{Path: p.text(), Mode: fs.FileMode(p.number()), Size: p.number(), Modified: p.number(), Owner: p.text(), Group: p.text(), Target: p.text()}
	for n := p.number(); n > 0 && !p.failed; n-- {
		e.Metadata = append(e.Metadata, p.text())
	}
	return e
}

func (p *parser) text() (field string) {
	if len(p.fields) == 0 {
		p.failed = true
		return ""
	}
	field, p.fields = p.fields[0], p.fields[1:]
	return field
}

func (p *parser) number() int64 {
	n, err := strconv.ParseInt(p.text(), 10, 64)
	p.failed = p.failed || err != nil
	return n
}
