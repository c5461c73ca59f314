package mtls

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// signingContext keeps a signature made here from serving in a TLS handshake.
const signingContext = "warden fleet record\x00"

// A Signature shows that a holder of one of the fleet's certificates wrote something.
type Signature struct {
	// Chain is the signer's certificate and its intermediates, in DER.
	Chain [][]byte `json:"chain"`
	Value []byte   `json:"value"`
}

// Sign signs a message with the certificate's key.
func (id *Identity) Sign(message []byte) (Signature, error) {
	signed, hash := append([]byte(signingContext), message...), crypto.Hash(0)
	if id.pair.Leaf.PublicKeyAlgorithm != x509.Ed25519 { // That one hashes for itself.
		sum := sha256.Sum256(signed)
		signed, hash = sum[:], crypto.SHA256
	}
	value, err := id.pair.PrivateKey.(crypto.Signer).Sign(rand.Reader, signed, hash) // crypto/tls loads no other kind of key.
	if err != nil {
		return Signature{}, fmt.Errorf("sign with %s: %w", keyFile, err)
	}
	return Signature{id.pair.Certificate, value}, nil
}

var signatureAlgorithms = map[x509.PublicKeyAlgorithm]x509.SignatureAlgorithm{
	x509.ECDSA: x509.ECDSAWithSHA256, x509.RSA: x509.SHA256WithRSA, x509.Ed25519: x509.PureEd25519,
}

// Check fails unless a client's certificate of the fleet's CA signed the message.
// The certificate may have expired, since what it signed can be in use for longer.
func (id *Identity) Check(message []byte, s Signature) error {
	if len(s.Chain) == 0 {
		return errors.New("there is no signature")
	}
	leaf, err := x509.ParseCertificate(s.Chain[0])
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{
		Roots: id.ca, Intermediates: poolOf(s.Chain[1:]), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if time.Now().After(leaf.NotAfter) {
		options.CurrentTime = leaf.NotAfter
	}
	if _, err := leaf.Verify(options); err != nil {
		return err
	}
	return leaf.CheckSignature(signatureAlgorithms[leaf.PublicKeyAlgorithm], append([]byte(signingContext), message...), s.Value)
}

func poolOf(certificates [][]byte) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, der := range certificates {
		if cert, err := x509.ParseCertificate(der); err == nil {
			pool.AddCert(cert)
		}
	}
	return pool
}
