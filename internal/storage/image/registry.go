package image

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	refname "github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/warden/warden/internal/fault"
)

// A registry is one repository of a registry, logged in to.
type registry struct {
	*Store
	name refname.Repository
	// client carries the credentials. It does not retry: the library's own
	// retries sleep without regard to the context.
	client *http.Client
	// fetched holds the manifest that the reference itself led to.
	fetched *remote.Descriptor
}

func (p *pull) openRegistry(ctx context.Context, ref refname.Reference) (*contents, error) {
	r := &registry{Store: p.Store, name: ref.Context()}
	err := r.request(ctx, func(ctx context.Context) (err error) {
		r.client, err = logIn(ctx, r.name, transport.PullScope)
		return err
	})
	if err != nil {
		return nil, err
	}
	if r.fetched, err = r.get(ctx, ref); err != nil {
		return nil, err
	}
	return resolve(ctx, r, r.fetched.Descriptor)
}

func (r *registry) manifest(ctx context.Context, entry v1.Descriptor) ([]byte, error) {
	if entry.Digest == r.fetched.Digest {
		return r.fetched.Manifest, nil
	}
	fetched, err := r.get(ctx, r.name.Digest(entry.Digest.String()))
	if err != nil {
		return nil, err
	}
	return fetched.Manifest, nil
}

func (r *registry) get(ctx context.Context, ref refname.Reference) (fetched *remote.Descriptor, err error) {
	err = r.request(ctx, func(ctx context.Context) (err error) {
		fetched, err = remote.Get(ref, remote.WithContext(ctx), remote.WithTransport(r.client.Transport))
		return err
	})
	return fetched, err
}

// request runs a short exchange with the registry, again if it fails in passing.
func (r *registry) request(ctx context.Context, exchange func(context.Context) error) error {
	for failures := 0; ; failures++ {
		attempt, cancel := context.WithTimeout(ctx, r.patience.silence)
		err := registryError(exchange(attempt))
		silent := attempt.Err() != nil
		cancel()
		// A registry that cannot be reached at all is more often misnamed than restarting.
		dial, _ := errors.AsType[*net.OpError](err)
		if silent || dial != nil && dial.Op == "dial" || !r.patience.wait(ctx, err, failures) {
			return err
		}
	}
}

// patience says how long to bear with a registry.
type patience struct {
	// silence is how long an attempt may receive nothing.
	silence time.Duration
	// delays has one entry for each retry.
	delays []time.Duration
}

var defaultPatience = patience{2 * time.Minute, []time.Duration{0, time.Second / 2, time.Second, 2 * time.Second, 4 * time.Second}}

// wait reports whether to try again after err, and sleeps first if so.
// Failures counts those that came directly before it.
func (p patience) wait(ctx context.Context, err error, failures int) bool {
	if !errors.Is(err, fault.Unavailable) || failures >= len(p.delays) || ctx.Err() != nil {
		return false
	}
	select {
	case <-time.After(p.delays[failures]):
		return true
	case <-ctx.Done():
		return false
	}
}

// registryError classifies the failure of a request.
func registryError(err error) error {
	if err == nil || errors.Is(err, fault.Image) {
		return err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return denied.Wrap(fault.Advise(err, "add the registry's certificate authority to those that the host trusts, and restart the server"))
	}
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch status := refusal.StatusCode; {
		case status == http.StatusUnauthorized, status == http.StatusForbidden:
			return denied.Wrap(fault.Advise(err, `check the name; for a private image, "docker login" as the server's user or set its DOCKER_CONFIG`))
		case status == http.StatusNotFound:
			return notFound.Wrap(fault.Advise(err, "check the image's name and tag"))
		case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
			return unavailable.Wrap(err)
		default:
			return invalid.Wrap(err)
		}
	}
	_, unsent := errors.AsType[*url.Error](err)
	_, broken := errors.AsType[*net.OpError](err)
	if unsent || broken || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded) {
		return unavailable.Wrap(err)
	}
	return err
}
