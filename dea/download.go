package dea

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/warden/warden/internal/fault"
)

// stallTimeout ends a download whose server has gone quiet.
const stallTimeout = time.Minute

// download asks for the archive unless the stored one's ETag is still current.
// Last-Modified is not used: it misses a change within the same second.
func (e *entry) download(ctx context.Context, source string, sum checksum) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stallTimeout, func() { cancel(fault.Unavailable.Errorf("nothing arrived for %s", stallTimeout)) })
	defer watchdog.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return fault.Invalid.Wrap(withoutURL(err))
	}
	// Otherwise the transport unpacks an archive served with Content-Encoding:
	// gzip, and its checksum no longer fits.
	request.Header.Set("Accept-Encoding", "identity")
	tagFile := filepath.Join(e.dir, "etag")
	tag, _ := os.ReadFile(tagFile)
	if _, err := os.Stat(e.archive()); err == nil && len(tag) > 0 {
		request.Header.Set("If-None-Match", string(tag))
	}
	fail := func(err error) error {
		return fmt.Errorf("GET %s%s: %w", request.URL.Host, request.URL.EscapedPath(), err)
	}

	response, err := e.http.Do(request)
	if err != nil {
		return fail(fault.Unavailable.Of(fault.File).Wrap(withoutURL(err)))
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotModified && request.Header.Get("If-None-Match") != "":
		return nil
	case response.StatusCode != http.StatusOK:
		return fail(kindOfStatus(response.StatusCode).Of(fault.File).Errorf("%s", response.Status))
	case response.ContentLength > maxDroplet:
		return fail(errDropletSize)
	}
	_ = os.Remove(tagFile) // it must never describe another archive
	if err := e.store(watched{response.Body, watchdog}, sum); err != nil {
		return fail(err)
	}
	return os.WriteFile(tagFile, []byte(response.Header.Get("ETag")), 0o600)
}

func kindOfStatus(status int) fault.Kind {
	switch {
	case status == http.StatusNotFound, status == http.StatusGone:
		return fault.NotFound
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fault.Denied
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return fault.Unavailable
	}
	return fault.Invalid
}

// withoutURL keeps a URL's password and signature out of error messages.
func withoutURL(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}

type watched struct {
	io.Reader
	watchdog *time.Timer
}

func (w watched) Read(b []byte) (int, error) {
	w.watchdog.Reset(stallTimeout)
	return w.Reader.Read(b)
}
