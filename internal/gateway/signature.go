package gateway

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"hash/maphash"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// A signedURL lets its holder read or write one path as one user.
type signedURL struct {
	path, operation, user string
	expiration            string // Unix time in seconds, or empty for never
	signature             string
}

var errBadSignature = unauthorized{errors.New("the URL's signature is not that of a sandbox")}

func parseSignedURL(r *http.Request) (signedURL, error) {
	query := r.URL.Query()
	u := signedURL{query.Get("path"), "read", query.Get("username"), query.Get("signature_expiration"), query.Get("signature")}
	if r.Method == http.MethodPost {
		u.operation = "write"
	}
	if u.expiration != "" {
		end, err := strconv.ParseInt(u.expiration, 10, 64)
		if err != nil || end < time.Now().Unix() {
			return u, unauthorized{errors.New("the URL has expired")}
		}
	}
	// The signed text joins its parts with colons. Only the first may have any, or
	// one signature would serve for several URLs.
	if strings.Contains(u.user, ":") {
		return u, errBadSignature
	}
	return u, nil
}

func (u signedURL) signedWith(token string) bool {
	text := strings.Join([]string{u.path, u.operation, u.user, token}, ":")
	if u.expiration != "" {
		text += ":" + u.expiration
	}
	sum := sha256.Sum256([]byte(text))
	return sameSecret("v1_"+base64.RawStdEncoding.EncodeToString(sum[:]), u.signature)
}

// findSigner returns the id of the sandbox that signed a URL which names none.
// That takes a hash for each sandbox, so a client may fail only so often.
func (g *Gateway) findSigner(r *http.Request) (string, error) {
	u, err := parseSignedURL(r)
	if err != nil || len(u.path)+len(u.user) > maxPath+maxName {
		return "", cmp.Or[error](err, errBadSignature)
	}
	guesses := g.guesses.of(r.RemoteAddr)
	if guesses.Tokens() < 1 {
		return "", tooFast{errors.New("too many URLs with wrong signatures have come from this address")}
	}
	for _, e := range g.index.all() {
		if u.signedWith(e.accessToken) {
			return e.id, nil
		}
	}
	guesses.Reserve()
	return "", errBadSignature
}

const guessesPerSecond = 10

// A guessLimiter has a fixed number of limits, which addresses share by their hashes.
type guessLimiter struct {
	once    sync.Once
	seed    maphash.Seed
	buckets [256]*rate.Limiter
}

func (l *guessLimiter) of(remote string) *rate.Limiter {
	l.once.Do(func() {
		l.seed = maphash.MakeSeed()
		for i := range l.buckets {
			l.buckets[i] = rate.NewLimiter(guessesPerSecond, guessesPerSecond*burstSeconds)
		}
	})
	peer, _ := netip.ParseAddrPort(remote) // All that have no address share one limit.
	// One client of IPv6 has a whole /64.
	network, _ := peer.Addr().Prefix(min(64, peer.Addr().BitLen()))
	return l.buckets[maphash.Comparable(l.seed, network)%uint64(len(l.buckets))]
}
