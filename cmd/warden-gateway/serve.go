package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/net/netutil"

	"github.com/warden/warden/client"
	"github.com/warden/warden/fleet"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/gateway"
)

const (
	maxConnections = 8192
	// shutdownPatience lets short requests finish. Streams would never do so.
	shutdownPatience = 2 * time.Second
)

// secrets are the files that HUP reads again.
type secrets struct {
	accounts    []gateway.Account
	certificate *tls.Certificate
}

func (f *flags) readSecrets() (*secrets, error) {
	text, err := os.ReadFile(f.keys)
	if err != nil {
		return nil, fmt.Errorf("read the keys: %w", err)
	}
	s := &secrets{}
	if s.accounts, err = gateway.ParseKeys(string(text), f.quota); err != nil {
		return nil, fmt.Errorf("%s: %w", f.keys, err)
	}
	if f.tlsCert != "" {
		certificate, err := tls.LoadX509KeyPair(f.tlsCert, f.tlsKey)
		if err != nil {
			return nil, fmt.Errorf("read --tls-cert and --tls-key: %w", err)
		}
		s.certificate = &certificate
	}
	return s, nil
}

func (f *flags) backend() (gateway.Backend, error) {
	if len(f.fleet) == 0 {
		return gateway.OnServer(client.New(f.socket)), nil
	}
	c, err := fleet.New(f.fleet, f.tlsDir)
	return gateway.OnFleet(c), err
}

// serve runs the gateway until a signal ends it.
func serve(f *flags) error {
	hangUps, ends := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	options, err := f.options()
	if err != nil {
		return err
	}
	first, err := f.readSecrets()
	if err != nil {
		return err
	}
	if len(first.accounts) == 0 {
		return fault.New(f.keys+" names no customer", "add a line NAME KEY")
	}
	if options.Backend, err = f.backend(); err != nil {
		return err
	}
	// This comes before the gateway's start, which ends the jobs of an earlier one.
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	options.Log, options.Domain = log, cmp.Or(f.domain, fmt.Sprint("localhost:", listener.Addr().(*net.TCPAddr).Port))
	g, err := gateway.Start(context.Background(), options, first.accounts)
	if err != nil {
		return fault.Advise(err, cmp.Or(fault.Advice(err), "see that wardend runs, and that --socket names its server.restricted_socket"))
	}

	var current atomic.Pointer[secrets]
	current.Store(first)
	server := newServer(g, log)
	failed := make(chan error, 1)
	go func() {
		listener := netutil.LimitListener(listener, maxConnections)
		if first.certificate == nil {
			failed <- server.Serve(listener)
			return
		}
		server.TLSConfig = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load().certificate, nil }}
		failed <- server.ServeTLS(listener, "", "")
	}()
	signal.Notify(ends, syscall.SIGTERM, syscall.SIGINT)
	log.Info("listening", "address", listener.Addr(), "tls", first.certificate != nil, "domain", options.Domain)
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		log.Warn("failed to notify systemd", "error", err)
	}

	for {
		select {
		case err := <-failed:
			return err
		case <-ends:
			ctx, cancel := context.WithTimeout(context.Background(), shutdownPatience)
			_ = server.Shutdown(ctx) // What is still open ends with the process.
			cancel()
			return nil
		case <-hangUps:
			next, err := f.readSecrets()
			if err != nil {
				log.Error("kept the old keys and certificate", "error", fault.Line(err))
				continue
			}
			current.Store(next)
			g.SetAccounts(next.accounts)
			log.Info("read the keys again", "keys", len(next.accounts))
		}
	}
}

func newServer(handler http.Handler, log *slog.Logger) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler: handler, Protocols: &protocols, MaxHeaderBytes: 64 << 10,
		// The gateway lifts ReadTimeout for uploads and ports, once it knows the client.
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		// These are strangers' mistakes, and would fill the log.
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
}
