package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// A download is a blob on its way into a temporary file.
type download struct {
	*registry
	file       *os.File
	meter      *meter
	size, done int64
}

// blob downloads the whole of a blob before it returns, so that the next layers
// arrive while one is unpacked. A download that is cut goes on from where it was.
func (r *registry) blob(ctx context.Context, entry v1.Descriptor, m *meter) (io.ReadCloser, error) {
	if entry.Size < 0 || entry.Size > maxLayerBytes {
		return nil, invalid.Errorf("it has more than %d GiB", maxLayerBytes>>30)
	}
	file, err := r.tempFile()
	if err != nil {
		return nil, err
	}
	d := &download{registry: r, file: file, meter: m, size: entry.Size}
	err = d.from(ctx, fmt.Sprintf("%s://%s/v2/%s/blobs/%s", r.name.Scheme(), r.name.RegistryStr(), r.name.RepositoryStr(), entry.Digest))
	// A layer that may not be redistributed names the places that have it.
	for _, address := range entry.URLs {
		if err != nil && ctx.Err() == nil {
			err = d.from(ctx, address)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return readCloser{io.NewSectionReader(file, 0, d.size), file}, nil
}

func (d *download) from(ctx context.Context, address string) error {
	for failures := 0; ; failures++ {
		before := d.done
		err := d.attempt(ctx, address)
		if d.done > before {
			failures = 0
		} else if errors.Is(err, errSilent) {
			return err
		}
		if !d.patience.wait(ctx, err, failures) {
			return err
		}
	}
}

var errSilent = errors.New("nothing arrived")

func (d *download) attempt(ctx context.Context, address string) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(d.patience.silence, func() { cancel(unavailable.Errorf("%w for %s", errSilent, d.patience.silence)) })
	defer watchdog.Stop()

	body, offset, err := d.open(ctx, address)
	if err != nil {
		return cmp.Or(context.Cause(ctx), registryError(err))
	}
	defer body.Close()
	buffer := make([]byte, 128<<10)
	for d.done < d.size {
		n, readErr := body.Read(buffer[:min(int64(len(buffer)), d.size-offset)])
		watchdog.Reset(d.patience.silence)
		if _, err := d.file.WriteAt(buffer[:n], offset); err != nil {
			return err
		}
		if offset += int64(n); offset > d.done {
			d.meter.add(offset - d.done)
			d.done = offset
		}
		if readErr != nil && d.done < d.size {
			return cmp.Or(context.Cause(ctx), unavailable.Errorf("the download ended after %d of %d bytes: %w", d.done, d.size, readErr))
		}
	}
	return nil
}

// open asks for the rest of the blob. It returns where the answer begins, since
// a server is free to send the whole blob instead.
func (d *download) open(ctx context.Context, address string) (body io.ReadCloser, offset int64, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, 0, invalid.Wrap(err)
	}
	if err := d.client.CheckRedirect(request, nil); err != nil {
		return nil, 0, err
	}
	request.Header.Set("Accept-Encoding", "identity")
	if d.done > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", d.done, d.size-1))
	}
	response, err := d.client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		failed.URL, _, _ = strings.Cut(failed.URL, "?") // A redirect's query often holds a signature.
	}
	if err != nil {
		return nil, 0, err
	}
	if err := transport.CheckError(response, http.StatusOK, http.StatusPartialContent); err != nil {
		_ = response.Body.Close()
		return nil, 0, err
	}
	if response.StatusCode == http.StatusPartialContent {
		offset = d.done
	}
	return response.Body, offset, nil
}
