package gateway

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A vacantBackend has no sandboxes, and no room for any.
type vacantBackend struct{}

func (vacantBackend) host(context.Context, string) (*client.Client, error) { return nil, errNoSandbox }
func (vacantBackend) hosts(context.Context) ([]*client.Client, error)      { return nil, nil }

func (vacantBackend) Do(_ context.Context, request proto.Payload) (proto.Payload, error) {
	switch request.(type) {
	case *proto.ListRequest:
		return &proto.ListResponse{}, nil
	case *proto.BulkInfoRequest:
		return &proto.BulkInfoResponse{}, nil
	}
	return nil, client.ErrExhausted
}

const victim = "victimvictimvictim22"

// withVictim returns a gateway where alice has the key keyA, and bob has a sandbox
// with random tokens. The counter says how often the sandbox's host was called.
func withVictim(t *testing.T) (*Gateway, *atomic.Int32) {
	g, err := Start(t.Context(), Options{Backend: vacantBackend{}, Log: slog.New(slog.DiscardHandler), Internet: true, MaxTimeout: time.Hour},
		[]Account{{"alice", keyA, someQuota}, {"bob", newID(), someQuota}})
	if err != nil {
		t.Fatal(err)
	}
	calls := new(atomic.Int32)
	g.index.add(&sandbox{id: victim, customer: "bob", settings: settings{AccessToken: newID(), TrafficToken: newID()},
		host: client.NewWithDialer(func(context.Context) (net.Conn, error) {
			calls.Add(1)
			return nil, net.ErrClosed
		})})
	return g, calls
}

func FuzzRequest(f *testing.F) {
	for _, seed := range []struct{ line, header, body string }{
		{"POST /v2/sandboxes", "", `{"templateID":"base","timeout":5,"envVars":{"A":"b"},"autoPause":true,"autoResume":{"enabled":true},` +
			`"network":{"allowOut":["a.test"],"denyOut":["0.0.0.0/0"],"httpsPorts":[1],"maskRequestHost":"a:${PORT}"}}`},
		{"GET /v2/sandboxes?metadata=a%3Db%2520&state=paused&limit=1&nextToken=YQ&order=asc&startedAfter=2026-01-01T00:00:00Z", "", ""},
		{"DELETE /sandboxes/" + victim, "", ""},
		{"DELETE /templates/bob%2Fx:default", "", ""},
		{"GET /files?path=a&username=root&signature=v1_x&signature_expiration=99999999999", "", ""},
		{"POST /process.Process/List", "E2b-Sandbox-Id: " + victim + "\r\nX-Access-Token: \r\nContent-Type: application/json\r\n", "{}"},
		{"GET http://80-" + victim + ".example.org/", "E2b-Traffic-Access-Token: x\r\n", ""},
		{"OPTIONS /files", "Origin: http://a.test\r\n", ""},
	} {
		f.Add(seed.line, seed.header, seed.body)
	}
	f.Fuzz(func(t *testing.T, line, header, body string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(
			fmt.Sprintf("%s HTTP/1.1\r\nHost: gateway\r\nX-API-Key: %s\r\nContent-Length: %d\r\n%s\r\n%s", line, keyA, len(body), header, body))))
		if err != nil {
			return
		}
		g, calls := withVictim(t)
		w := httptest.NewRecorder()
		g.ServeHTTP(w, r)
		if calls.Load() > 0 || w.Code == http.StatusInternalServerError {
			t.Errorf("%d calls for another's sandbox, and the answer %d %s", calls.Load(), w.Code, w.Body)
		}
	})
}

func TestGuessingSignaturesIsSlowed(t *testing.T) {
	g, _ := withVictim(t)
	for range 100_000 {
		w := httptest.NewRecorder()
		if g.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/files?path=a&signature=v1_x", nil)); w.Code == http.StatusTooManyRequests {
			return
		}
	}
	t.Error("every guess was tried")
}

func FuzzUpload(f *testing.F) {
	const limit = 1000
	var bomb bytes.Buffer
	packer := gzip.NewWriter(&bomb)
	_, _ = packer.Write(make([]byte, 100*limit))
	_ = packer.Close()
	part := "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"../x%22\"\r\n\r\ntext\r\n"
	f.Add("signed", "application/octet-stream", "gzip", bomb.Bytes())
	f.Add("signed", "multipart/form-data; boundary=b", "", []byte(part+part+"--b--\r\n"))
	f.Add("", "multipart/form-data; boundary=b", "", []byte(part+part+"--b--\r\n"))
	f.Add("", "multipart/form-data; boundary=b", "", []byte(part))
	f.Fuzz(func(t *testing.T, path, kind, encoding string, body []byte) {
		r := httptest.NewRequest(http.MethodPost, "/files", bytes.NewReader(body))
		r.Header = http.Header{"Content-Type": {kind}, "Content-Encoding": {encoding}}
		r.URL.RawQuery = url.Values{"path": {path}}.Encode()
		var files, stored int64
		err := eachUpload(httptest.NewRecorder(), r, limit, func(name string, content io.Reader) error {
			n, err := io.Copy(io.Discard, content)
			if files, stored = files+1, stored+n; name == "" || stored > limit || path != "" && (name != path || files > 1) {
				t.Errorf("file %d is %q, and makes %d bytes", files, name, stored)
			}
			return fault.Invalid.Wrap(err)
		})
		if err == nil && files == 0 || err != nil && !errors.Is(err, fault.Invalid) && !is[*http.MaxBytesError](err) {
			t.Errorf("%d files, and the error %v", files, err)
		}
	})
}
