package gateway

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/inittool"
)

const (
	maxUploadFiles = 1000
	maxMetadata    = 2 << 10
	// inputPiece is enough to hide the round trip of each Input.
	inputPiece = 256 << 10
)

type writtenBody struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (g *Gateway) upload(w http.ResponseWriter, r *http.Request, v *visit) error {
	metadata, err := parseMetadata(r.Header)
	if err != nil {
		return err
	}
	allowSlowBody(w)
	var written []writtenBody
	if err := eachUpload(w, r, g.MaxUpload, func(name string, content io.Reader) error {
		entry, err := g.writeFile(r.Context(), v, name, metadata, content)
		if err == nil {
			written = append(written, writtenBody{path.Base(entry.Path), entry.Path, "file", metadataOf(entry)})
		}
		return err
	}); err != nil {
		// A client that is still sending would see a broken connection, and not the reason.
		if !is[*http.MaxBytesError](err) {
			_, _ = io.CopyN(io.Discard, r.Body, g.MaxUpload)
		}
		return err
	}
	writeJSON(w, http.StatusOK, written)
	return nil
}

func parseMetadata(header http.Header) (pairs []string, err error) {
	for name, values := range header {
		if key, found := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); found && key != "" {
			pairs = append(pairs, key+"="+values[0])
		}
	}
	if len(strings.Join(pairs, "")) > maxMetadata {
		return nil, fault.Invalid.Errorf("a file's metadata is over the limit of %d bytes", maxMetadata)
	}
	return pairs, nil
}

// eachUpload passes the files of a request to store. If the URL has a path, no
// other is passed, since that is the one that a signature covers.
func eachUpload(w http.ResponseWriter, r *http.Request, limit int64, store func(name string, content io.Reader) error) error {
	if r.ContentLength > limit {
		return &http.MaxBytesError{Limit: limit}
	}
	body := http.MaxBytesReader(w, r.Body, limit)
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		plain, err := gzip.NewReader(body)
		if err != nil {
			return fault.Invalid.Errorf("the request's body: %w", err)
		}
		body = http.MaxBytesReader(w, plain, limit)
	default:
		return fault.Invalid.Errorf("the encoding %.32q is not gzip", encoding)
	}
	name := r.URL.Query().Get("path")
	if kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "multipart/form-data" {
		return eachPart(multipart.NewReader(body, parameters["boundary"]), name, store)
	}
	if name == "" {
		return errNoPath
	}
	return store(name, body)
}

// formEscapes are how a form spells what a quoted name cannot hold.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

func eachPart(form *multipart.Reader, onlyName string, store func(name string, content io.Reader) error) error {
	for files := 0; ; {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && files > 0: // A form that is cut short only wraps it.
			return nil
		case err != nil:
			return fault.Invalid.Errorf("the form has no further file: %w", err)
		case part.FormName() != "file":
			continue
		case files > 0 && onlyName != "":
			return fault.Invalid.Errorf("the URL has one path, and the form has several files")
		case files == maxUploadFiles:
			return fault.Invalid.Errorf("the form has more than %d files", maxUploadFiles)
		}
		files++
		// FileName would drop the directories.
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		name := cmp.Or(onlyName, formEscapes.Replace(parameters["filename"]))
		if name == "" {
			return errNoPath
		}
		if err := store(name, part); err != nil {
			return err
		}
	}
}

func (g *Gateway) writeFile(ctx context.Context, v *visit, name string, metadata []string, content io.Reader) (*inittool.Entry, error) {
	var piece bytes.Buffer
	fill := func() error {
		piece.Reset()
		if _, err := piece.ReadFrom(io.LimitReader(content, inputPiece)); err != nil {
			return fault.Invalid.Errorf("the request's body: %w", err)
		}
		return nil
	}
	// A small file that does not arrive whole leaves the old one as it was.
	if err := fill(); err != nil {
		return nil, err
	}
	t, err := g.startTool(ctx, v.sandbox, v.user, append([]string{inittool.Write, name}, metadata...)...)
	if err != nil {
		return nil, err
	}
	defer t.close()
	input := v.host.Input(ctx, v.id, t.job)
	for err == nil && piece.Len() > 0 {
		if _, err = input.Write(piece.Bytes()); err == nil {
			err = fill()
		}
	}
	if err == nil {
		err = input.Close()
	}
	// A tool that takes no more has failed, and its output says why.
	if err != nil && !errors.Is(err, io.ErrClosedPipe) && !errors.Is(err, client.ErrNoSuchJob) {
		return nil, err
	}
	return only(t.entries())
}
