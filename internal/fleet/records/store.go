// Package records is a fleet's state in etcd: its keys, its records and
// every transaction on them. docs/fleet.md describes the format.
package records

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"

	"github.com/warden/warden/internal/fault"
)

const (
	requestTimeout = 3 * time.Second
	// maxOps is etcd's default --max-txn-ops.
	maxOps = 128
)

// ErrUnavailable reports that etcd did not serve a request. A write that
// fails with it may still have happened.
var ErrUnavailable = fault.Unavailable.Errorf("etcd is unavailable")

// A Store is a connection to etcd. It is safe for concurrent use.
type Store struct {
	etcd *clientv3.Client
}

// Open returns a Store for the given http or https URLs, of which https uses
// tlsConfig. It connects on first use.
func Open(endpoints []string, tlsConfig *tls.Config) (*Store, error) {
	if err := checkEndpoints(endpoints); err != nil {
		return nil, err
	}
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 200*time.Millisecond, 2*time.Second
	etcd, err := clientv3.New(clientv3.Config{
		Endpoints:            endpoints,
		TLS:                  tlsConfig,
		Logger:               zap.NewNop(),
		MaxUnaryRetries:      3,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: requestTimeout,
		DialOptions: []grpc.DialOption{
			grpc.WithNoProxy(),
			grpc.WithChainUnaryInterceptor(failFast),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: requestTimeout}),
		},
	})
	if err != nil {
		return nil, fmt.Errorf("set up the etcd client: %w", err)
	}
	return &Store{etcd}, nil
}

// Close ends all requests and watches. Leases run out by themselves.
func (s *Store) Close() { _ = s.etcd.Close() }

func checkEndpoints(endpoints []string) error {
	if len(endpoints) == 0 {
		return fault.Invalid.Errorf("no etcd URL given")
	}
	for _, endpoint := range endpoints {
		u, err := url.Parse(endpoint)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Port() == "" {
			return fault.Invalid.New(fmt.Sprintf("invalid etcd URL %q", endpoint), "write http://HOST:PORT or https://HOST:PORT")
		}
		// The client would apply the first scheme to all, silently.
		if !strings.HasPrefix(endpoints[0], u.Scheme+":") {
			return fault.Invalid.Errorf("etcd URLs %q and %q mix http and https", endpoints[0], endpoint)
		}
	}
	return nil
}

// failFast undoes the etcd client's habit of waiting for a connection, which
// hides "connection refused" behind a timeout.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
}

// unavailable explains an error of the etcd client, unless the caller gave up.
func (s *Store) unavailable(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	cause := status.Convert(err).Message()
	if errors.Is(err, context.DeadlineExceeded) {
		cause = "no answer in time"
	} else if _, inner, ok := strings.Cut(cause, `desc = "`); ok { // gRPC offers the cause only as text
		cause = strings.TrimPrefix(strings.TrimSuffix(inner, `"`), "transport: Error while dialing: ")
	}
	return fault.Advise(
		fmt.Errorf("%w at %s: %s", ErrUnavailable, strings.Join(s.etcd.Endpoints(), ","), cause),
		"containers keep running, and each host's own socket still serves them")
}

// commit runs ops as one transaction if all conditions hold.
func (s *Store) commit(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := s.etcd.Txn(bounded).If(conditions...).Then(ops...).Commit()
	if err != nil {
		return nil, s.unavailable(ctx, err)
	}
	return reply, nil
}

// try is commit for callers that only ask whether the conditions held.
func (s *Store) try(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (bool, error) {
	reply, err := s.commit(ctx, conditions, ops...)
	return err == nil && reply.Succeeded, err
}

// read runs gets at one revision, and returns the keys that each found.
func (s *Store) read(ctx context.Context, gets ...clientv3.Op) (found []entries, revision int64, err error) {
	reply, err := s.commit(ctx, nil, gets...)
	// The client never repeats a transaction, but one that only reads can go
	// again, to another endpoint, when a connection breaks under it.
	if err != nil && len(s.etcd.Endpoints()) > 1 {
		reply, err = s.commit(ctx, nil, gets...)
	}
	if err != nil {
		return nil, 0, err
	}
	for _, r := range reply.Responses {
		found = append(found, r.GetResponseRange().Kvs)
	}
	return found, reply.Header.Revision, nil
}

// watch calls changed at once, and again after each change to the
// keys, until ctx ends or either fails.
func (s *Store) watch(ctx context.Context, key string, changed func() error, options ...clientv3.OpOption) error {
	// A watch on an etcd node that has lost its cluster would stay silent.
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	events := s.etcd.Watch(ctx, key, append(options, clientv3.WithCreatedNotify())...)
	for reply := range events {
		if err := reply.Err(); err != nil {
			return s.unavailable(ctx, err)
		}
		if err := changed(); err != nil {
			return err
		}
	}
	return s.unavailable(ctx, errors.New("the watch ended"))
}
