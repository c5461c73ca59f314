package mtls

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
)

const (
	caYears   = 20
	certYears = 5
	// clockSkew lets a host whose clock is behind accept a new certificate.
	clockSkew = 24 * time.Hour
)

// Issued describes what [Issue] wrote.
type Issued struct {
	Dir     string    `json:"dir"`
	CAKey   string    `json:"ca_key"`
	NewCA   bool      `json:"new_ca"`
	Expires time.Time `json:"expires"`
}

// Issue writes ca.pem, cert.pem and key.pem into dir, valid for a client and
// for a server at the addresses. It signs with the CA in caDir, which it makes
// if there is none; "" stands for dir's name with ".ca" appended.
func Issue(dir, caDir string, addresses []string) (Issued, error) {
	template, err := leafTemplate(addresses)
	if err != nil {
		return Issued{}, err
	}
	if dir, caDir, err = separate(dir, caDir); err != nil {
		return Issued{}, err
	}
	issued := Issued{Dir: dir, CAKey: filepath.Join(caDir, caKeyFile), Expires: template.NotAfter}
	ca, err := tls.LoadX509KeyPair(filepath.Join(caDir, caFile), issued.CAKey)
	if issued.NewCA = isMissing(issued.CAKey); issued.NewCA {
		ca, err = sign(caTemplate(), nil)
	}
	if err != nil {
		return Issued{}, unusable(err).Errorf("the CA in %s: %w", caDir, err)
	}
	if trusted, err := os.ReadFile(filepath.Join(dir, caFile)); err == nil && !holds(trusted, ca) {
		return Issued{}, fault.Invalid.New(fmt.Sprintf("%s holds certificates of a CA whose key is not in %s", dir, caDir),
			"name that CA's directory with --ca, or choose a new DIR")
	}
	leaf, err := sign(template, &ca)
	if err != nil {
		return Issued{}, err
	}
	if issued.NewCA {
		if err := writePair(caDir, caFile, caKeyFile, ca); err != nil {
			return Issued{}, err
		}
	}
	if err := writePair(dir, certFile, keyFile, leaf); err != nil {
		return Issued{}, err
	}
	return issued, writePEM(filepath.Join(dir, caFile), "CERTIFICATE", ca.Leaf.Raw, 0o644)
}

// separate makes both paths absolute. dir gets copied to every host, so the
// CA's key must not be in it.
func separate(dir, caDir string) (string, string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", "", err
	}
	if caDir == "" {
		caDir = dir + ".ca"
	}
	if caDir, err = filepath.Abs(caDir); err != nil {
		return "", "", err
	}
	if rel, err := filepath.Rel(dir, caDir); err == nil && filepath.IsLocal(rel) {
		return "", "", fault.Invalid.New(fmt.Sprintf("the CA's key would be inside %s", dir), "name a directory outside it with --ca")
	}
	return dir, caDir, nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func holds(text []byte, ca tls.Certificate) bool {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if bytes.Equal(block.Bytes, ca.Leaf.Raw) {
			return true
		}
	}
	return false
}

func newTemplate(name string, years int) *x509.Certificate {
	now := time.Now().UTC().Truncate(time.Second)
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.AddDate(years, 0, 0),
		BasicConstraintsValid: true,
	}
}

func caTemplate() *x509.Certificate {
	template := newTemplate("Warden fleet CA", caYears)
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign
	return template
}

func leafTemplate(addresses []string) (*x509.Certificate, error) {
	template := newTemplate("warden", certYears)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, address := range addresses {
		host := address
		if h, port, err := net.SplitHostPort(address); err == nil && strings.Trim(port, "0123456789") == "" {
			host = h
		}
		if ip, err := netip.ParseAddr(host); err == nil && !ip.IsUnspecified() {
			template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
		} else if isHostName(host) {
			template.DNSNames = append(template.DNSNames, host)
		} else {
			return nil, fault.Invalid.New(fmt.Sprintf("invalid address %q", address), "give each host's IP address or DNS name, as in its fleet.listen")
		}
	}
	return template, nil
}

func isHostName(name string) bool {
	for label := range strings.SplitSeq(strings.TrimPrefix(strings.ToLower(name), "*."), ".") {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	// All digits is a mistyped IP address.
	return len(name) <= 253 && strings.Trim(name, "0123456789.") != ""
}

// sign makes a key and its certificate, which signs itself if ca is nil.
func sign(template *x509.Certificate, ca *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("sign a certificate: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Leaf: leaf, PrivateKey: key}, err
}

func writePair(dir, certName, keyName string, pair tls.Certificate) error {
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := writePEM(filepath.Join(dir, certName), "CERTIFICATE", pair.Leaf.Raw, 0o644); err != nil {
		return err
	}
	return writePEM(filepath.Join(dir, keyName), "PRIVATE KEY", key, 0o600)
}

// writePEM replaces path by rename, so that a key never takes on the mode of a
// file that was there before.
func writePEM(path, kind string, der []byte, mode fs.FileMode) error {
	err := atomicfile.WriteShared(path, mode, func(w io.Writer) error { return pem.Encode(w, &pem.Block{Type: kind, Bytes: der}) })
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
