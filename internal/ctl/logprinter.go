package ctl

import (
	"bytes"
	"cmp"
	"strings"
	"sync"
	"time"

	"github.com/warden/warden/proto"
)

const (
	// logTime has a fixed width, so that lines sort and align.
	logTime = "2006-01-02T15:04:05.000000000Z07:00"
	// maxLogLine is the size of a log. Only a follower can meet a longer line.
	maxLogLine = 16 << 20
)

// A logOutput is where one or more logs are printed.
type logOutput struct {
	*session
	timestamps bool
	// merged has both streams go to standard output, as whole lines of printable text.
	merged bool
	// prefixed begins each line with its container's handle.
	prefixed bool
	mu       sync.Mutex // guards the session's output
}

// A logPrinter prints one log.
type logPrinter struct {
	*logOutput
	handle         string
	stdout, stderr logLine
	// batch is what is about to be written to one stream.
	batch       []byte
	batchStderr bool
}

// A logLine is the current line of a stream.
type logLine struct {
	stderr, open bool
	time         int64
	text         []byte // of a line that is printed whole
}

func (o *logOutput) printer(handle string) *logPrinter {
	return &logPrinter{logOutput: o, handle: handle, stderr: logLine{stderr: true}}
}

func (p *logPrinter) wholeLines() bool { return p.merged || p.json }

func (p *logPrinter) print(frame *proto.LogsResponse) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if frame.GetMissed() {
		if err := cmp.Or(p.endLine(&p.stdout), p.endLine(&p.stderr), p.write()); err != nil {
			return err
		}
		p.notef("wardenctl: some output of %s was overwritten before it could be read", quoteWord(p.handle))
	}
	for _, chunk := range frame.GetChunks() {
		if err := p.printChunk(chunk); err != nil {
			return err
		}
	}
	return p.write()
}

func (p *logPrinter) printChunk(chunk *proto.LogsResponse_Chunk) (err error) {
	line := &p.stdout
	if chunk.GetStderr() {
		line = &p.stderr
	}
	if !chunk.GetContinues() {
		err = p.endLine(line)
	}
	for piece := range bytes.Lines(chunk.GetData()) {
		text, ends := bytes.CutSuffix(piece, []byte("\n"))
		if !line.open {
			if line.open, line.time = true, chunk.GetTime(); !p.wholeLines() {
				err = cmp.Or(err, p.add(line, []byte(p.prefix(line))))
			}
		}
		if p.wholeLines() {
			line.text = append(line.text, text...)
		} else {
			err = cmp.Or(err, p.add(line, text))
		}
		if ends || len(line.text) >= maxLogLine {
			err = cmp.Or(err, p.endLine(line))
		}
	}
	return err
}

func (p *logPrinter) prefix(line *logLine) (prefix string) {
	if p.prefixed {
		prefix = printable(p.handle) + " | "
	}
	if p.timestamps {
		prefix += line.stamp() + " "
	}
	return prefix
}

func (l *logLine) stamp() string {
	if l.time == 0 { // an app from before there were logs
		return "-"
	}
	return time.Unix(0, l.time).UTC().Format(logTime)
}

func (p *logPrinter) endLine(line *logLine) error {
	if !line.open {
		return nil
	}
	text := strings.TrimRight(string(line.text), "\r")
	line.open, line.text = false, line.text[:0]
	switch {
	case p.json:
		object := map[string]string{"handle": p.handle, "stream": "stdout", "line": text}
		if line.stderr {
			object["stream"] = "stderr"
		}
		if p.timestamps {
			object["time"] = line.stamp()
		}
		return p.printJSON(object)
	case p.merged:
		return p.add(line, []byte(p.prefix(line)+escapeExcept("\t", text)+"\n"))
	}
	return p.add(line, []byte("\n"))
}

// add keeps the order between the streams, with one write for each run of either.
func (p *logPrinter) add(line *logLine, data []byte) (err error) {
	if stderr := line.stderr && !p.merged; stderr != p.batchStderr {
		err, p.batchStderr = p.write(), stderr
	}
	p.batch = append(p.batch, data...)
	return err
}

func (p *logPrinter) write() (err error) {
	to := p.session.stdout
	if p.batchStderr {
		to = p.session.stderr
	}
	if len(p.batch) > 0 {
		_, err = to.Write(p.batch)
	}
	p.batch = p.batch[:0]
	return err
}

// flush prints the lines that are held back because they have not ended.
func (p *logPrinter) flush() error {
	if !p.wholeLines() {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.endLine(&p.stdout), p.endLine(&p.stderr), p.write())
}
