// Package mtls makes and uses a fleet's certificates. Whoever holds a
// certificate of the fleet's CA may do everything on every host.
package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warden/warden/internal/fault"
)

// The files of a TLS directory, and the one that stays out of it.
const (
	caFile    = "ca.pem"
	certFile  = "cert.pem"
	keyFile   = "key.pem"
	caKeyFile = "ca-key.pem"
)

const makeThem = "make the certificates with: wardenctl fleet certs DIR ADDRESS..."

// An Identity is a certificate and the CA that its peers' must come from.
type Identity struct {
	dir  string
	pair tls.Certificate
	ca   *x509.CertPool
}

// Load reads ca.pem, cert.pem and key.pem from dir.
func Load(dir string) (*Identity, error) {
	caPath := filepath.Join(dir, caFile)
	text, err := os.ReadFile(caPath)
	if err != nil {
		return nil, fault.Advise(unusable(err).Errorf("read the fleet's CA: %w", err), makeThem)
	}
	ca := x509.NewCertPool()
	if !ca.AppendCertsFromPEM(text) {
		return nil, fault.Invalid.Of(fault.File).New(caPath+" holds no PEM certificate", makeThem)
	}
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, certFile), filepath.Join(dir, keyFile))
	if err != nil {
		return nil, fault.Advise(unusable(err).Errorf("load %s and %s from %s: %w", certFile, keyFile, dir, err), makeThem)
	}
	return &Identity{dir, pair, ca}, nil
}

// unusable classifies a failure to use a certificate or a key. These files are
// the operator's to put right, so no such failure is internal.
func unusable(err error) fault.Class {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fault.NotFound.Of(fault.File)
	case errors.Is(err, fs.ErrPermission):
		return fault.Denied.Of(fault.File)
	}
	return fault.Invalid.Of(fault.File)
}

// Client returns the configuration for connections to hosts and to etcd.
func (id *Identity) Client() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{id.pair}, RootCAs: id.ca, MinVersion: tls.VersionTLS12}
}

func (id *Identity) server() *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{id.pair},
		ClientCAs:    id.ca,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		MinVersion:   tls.VersionTLS13,
	}
}

// Verify reports why clients would refuse this certificate, apart from its
// addresses: it has expired, or comes from another CA.
func (id *Identity) Verify() error {
	_, err := id.pair.Leaf.Verify(x509.VerifyOptions{Roots: id.ca, Intermediates: poolOf(id.pair.Certificate[1:])})
	return id.explain(err)
}

func (id *Identity) explain(err error) error {
	if err == nil {
		return nil
	}
	return fault.Advise(unusable(err).Errorf("%s: %w", filepath.Join(id.dir, certFile), err), makeThem)
}
