package mcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"io/fs"
	"strconv"
	"unicode/utf8"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/inittool"
	"github.com/warden/warden/proto"
)

const maxWrite = 8 << 20

type located struct {
	named
	Path string `json:"path" jsonschema:"absolute, or relative to the directory in which commands start"`
}

// withTool runs one of warden-init's file tools, which every image has, and gives
// read its output. The tool is killed if read leaves some.
func (s *session) withTool(ctx context.Context, sandbox string, args []string, stdin []byte, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.MaxTimeout)
	defer cancel()
	output, w := io.Pipe()
	defer func() { _ = output.Close() }()
	go func() {
		complaint := &excerpt{limit: 200}
		exit, err := s.exec(ctx, sandbox, &proto.ExecRequest{Argv: append([]string{inittool.Program}, args...)}, stdin, w, complaint)
		if err == nil && exit.GetCode() != 0 {
			err = fault.WrongState.Errorf("the file operation ended with status %d: %q", exit.GetCode(), complaint)
		}
		w.CloseWithError(err)
	}()
	return read(output)
}

// nextEntry returns nil at the end of a tool's output.
func nextEntry(output io.Reader) (*inittool.Entry, error) {
	record, err := inittool.ReadRecord(output)
	switch record := record.(type) {
	case *inittool.Entry:
		return record, nil
	case *inittool.Failure:
		return nil, record
	}
	if err == io.EOF { //nolint:errorlint // A lost connection wraps it.
		return nil, nil
	}
	return nil, cmp.Or(err, inittool.ErrMalformed)
}

func firstEntry(output io.Reader) (*inittool.Entry, error) {
	entry, err := nextEntry(output)
	if entry == nil {
		return &inittool.Entry{}, cmp.Or(err, inittool.ErrMalformed)
	}
	return entry, nil
}

type readInput struct {
	located
	Offset uint32 `json:"offset,omitempty" jsonschema:"the first byte to read"`
}

type readOutput struct {
	Content    string `json:"content"`
	Base64     bool   `json:"base64,omitempty" jsonschema:"the file is not UTF-8, so content is in base64"`
	Size       int64  `json:"size" jsonschema:"of the whole file, in bytes"`
	NextOffset int64  `json:"next_offset,omitempty" jsonschema:"where to read on; absent at the end of the file"`
}

func (s *session) read(ctx context.Context, in readInput) (out readOutput, _ error) {
	var content []byte
	err := s.withTool(ctx, in.Sandbox, []string{inittool.Read, in.Path}, nil, func(output io.Reader) error {
		entry, err := firstEntry(output)
		if out.Size = entry.Size; err == nil {
			_, err = io.Copy(io.Discard, io.LimitReader(output, int64(in.Offset)))
		}
		if err == nil {
			content, err = io.ReadAll(io.LimitReader(output, int64(s.MaxOutput)+1))
		}
		return err
	})
	if len(content) > s.MaxOutput {
		// A cut within a character would make text look like binary.
		end := s.MaxOutput
		for end > s.MaxOutput-utf8.UTFMax+1 && !utf8.RuneStart(content[end]) {
			end--
		}
		content, out.NextOffset = content[:end], int64(in.Offset)+int64(end)
	}
	if out.Content, out.Base64 = string(content), !utf8.Valid(content); out.Base64 {
		out.Content = base64.StdEncoding.EncodeToString(content)
	}
	return out, err
}

type writeInput struct {
	located
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"content is in base64"`
}

type file struct {
	Path   string `json:"path"`
	Type   string `json:"type" jsonschema:"file, directory, link or other"`
	Size   int64  `json:"size"`
	Target string `json:"target,omitempty" jsonschema:"where a link leads"`
}

func describe(e *inittool.Entry) file {
	kind := cmp.Or(map[fs.FileMode]string{0: "file", fs.ModeDir: "directory"}[e.Mode.Type()], "other")
	if e.Target != "" {
		kind = "link"
	}
	return file{e.Path, kind, e.Size, e.Target}
}

func (s *session) write(ctx context.Context, in writeInput) (written file, err error) {
	content := []byte(in.Content)
	if in.Base64 {
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return written, fault.Invalid.Errorf("content: %w", err)
		}
	}
	if len(content) > maxWrite {
		return written, fault.Invalid.Errorf("content has %d bytes: the limit is %d", len(content), maxWrite)
	}
	err = s.withTool(ctx, in.Sandbox, []string{inittool.Write, in.Path}, content, func(output io.Reader) error {
		entry, err := firstEntry(output)
		written = describe(entry)
		return err
	})
	return written, err
}

type listInput struct {
	located
	Depth uint8 `json:"depth,omitempty" jsonschema:"how many levels to descend; 1 by default"`
}

type listOutput struct {
	Files     []file `json:"files"`
	Truncated bool   `json:"truncated,omitempty" jsonschema:"there are more files than fit in one result"`
}

func (s *session) list(ctx context.Context, in listInput) (listOutput, error) {
	const perFile = 48 // bytes of JSON around a path
	out := listOutput{Files: []file{}}
	err := s.withTool(ctx, in.Sandbox, []string{inittool.List, in.Path, strconv.Itoa(int(max(in.Depth, 1)))}, nil, func(output io.Reader) error {
		for room := s.MaxOutput; ; {
			entry, err := nextEntry(output)
			if entry == nil {
				return err
			}
			if room -= perFile + len(entry.Path) + len(entry.Target); room < 0 {
				out.Truncated = true
				return nil
			}
			out.Files = append(out.Files, describe(entry))
		}
	})
	return out, err
}
