package image

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	refname "github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const maxRedirects = 10

// logIn returns a client that may act on the repository within a scope, such as [transport.PullScope].
func logIn(ctx context.Context, repo refname.Repository, scope string) (*http.Client, error) {
	credentials, err := interruptibly(ctx, func() (authn.Authenticator, error) { return findCredentials(repo) })
	if err != nil {
		return nil, err
	}
	own := zoneOf(ctx, (&url.URL{Host: repo.RegistryStr()}).Hostname())
	client := &http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) >= maxRedirects {
			return invalid.Errorf("more than %d redirects", maxRedirects)
		}
		return checkReferral(repo.Registry, own, next.URL)
	}}
	scopes := []string{repo.Scope(scope)}
	if own != public {
		if client.Transport, err = logInPrivately(ctx, repo.Registry, own, credentials, scopes); client.Transport != nil || err != nil {
			return client, err
		}
	}
	client.Transport, err = transport.NewWithContext(ctx, repo.Registry, credentials, remote.DefaultTransport, scopes)
	return client, err
}

// findCredentials reads what "docker login" stored. It may run a credential
// helper, which cannot be cancelled.
func findCredentials(repo refname.Repository) (authn.Authenticator, error) {
	// Systemd gives a system service no HOME. The library and the helpers both need it.
	if os.Getenv("HOME") == "" {
		if account, err := user.Current(); err == nil {
			_ = os.Setenv("HOME", account.HomeDir) // It fails only for a NUL.
		}
	}
	credentials, err := authn.DefaultKeychain.Resolve(repo)
	if err != nil {
		return nil, denied.Errorf("read the registry's credentials: %w", err)
	}
	return credentials, nil
}

// logInPrivately serves an internal registry with a token server of its own.
// The library accepts such a server's address only if it is the registry's, so
// the token is fetched apart. It returns nil if the library's own way will do.
func logInPrivately(ctx context.Context, reg refname.Registry, own zone, credentials authn.Authenticator, scopes []string) (http.RoundTripper, error) {
	challenge, err := transport.Ping(ctx, reg, remote.DefaultTransport)
	if err != nil {
		return nil, err
	}
	realm, err := url.Parse(challenge.Parameters["realm"])
	if err != nil || !strings.EqualFold(challenge.Scheme, "bearer") {
		return nil, nil
	}
	if err := checkReferral(reg, own, realm); err != nil {
		return nil, err
	}
	server, err := refname.NewRegistry(realm.Host)
	if err != nil {
		return nil, err
	}
	tokens := &tokenServer{server, challenge, credentials, scopes}
	first, err := tokens.AuthorizationContext(ctx)
	if err != nil {
		return nil, err
	}
	base := schemeTransport{host: reg.RegistryStr(), scheme: "https"}
	if challenge.Insecure {
		base.scheme = "http"
	}
	// This realm is never asked, because tokens always gives a finished token.
	unused := &transport.Challenge{Scheme: challenge.Scheme, Insecure: challenge.Insecure, Parameters: map[string]string{"realm": "https://" + base.host}}
	return transport.FromToken(reg, tokens, base, unused, &transport.Token{Token: first.RegistryToken})
}

// A tokenServer trades credentials for a token, whenever the registry wants a new one.
type tokenServer struct {
	address     refname.Registry
	challenge   *transport.Challenge
	credentials authn.Authenticator
	scopes      []string
}

func (s *tokenServer) Authorization() (*authn.AuthConfig, error) {
	return s.AuthorizationContext(context.Background())
}

func (s *tokenServer) AuthorizationContext(ctx context.Context) (*authn.AuthConfig, error) {
	if stored, err := authn.Authorization(ctx, s.credentials); err != nil || stored.RegistryToken != "" {
		return stored, err
	}
	token, err := transport.Exchange(ctx, s.address, s.credentials, remote.DefaultTransport, s.scopes, s.challenge)
	if err != nil {
		return nil, err
	}
	return &authn.AuthConfig{RegistryToken: cmp.Or(token.AccessToken, token.Token)}, nil
}

// A schemeTransport speaks to a host by the scheme that it answered to.
type schemeTransport struct{ host, scheme string }

func (t schemeTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host == t.host {
		request = request.Clone(request.Context())
		request.URL.Scheme = t.scheme
	}
	return remote.DefaultTransport.RoundTrip(request)
}
