package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/logging"
	"github.com/warden/warden/internal/version"
	"github.com/warden/warden/server"
)

// serve runs the server until a signal drains it.
func serve(cfg *config.Config, warnings []string) error {
	if os.Geteuid() != 0 {
		return fault.New("not running as root", "start it with sudo, since it makes namespaces, mounts and firewall rules")
	}
	// Clients read the depot as ordinary users, whatever umask we were given.
	syscall.Umask(0o022)
	// A closed terminal or log pipe is no reason to stop. Unlike ignoring a
	// signal, catching it is not passed on to children.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGUSR2, syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	log, logFile, err := logging.New(cfg.Logging)
	if err != nil {
		return err
	}
	defer func() { _ = logFile.Close() }()

	srv, leave, refused, err := start(server.Options{Config: cfg, Log: log})
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		log.Warn(warning)
	}
	removePidfile, err := writePidfile(cfg.Server.Pidfile)
	if err == nil {
		defer removePidfile()
		log.Info("serving", "socket", cfg.Server.Socket, "containers", len(srv.Handles()), "version", version.String())
		notify(log, daemon.SdNotifyReady)
		select {
		case <-signalled.Done():
		case err = <-refused:
		}
	}
	log.Info("draining")
	notify(log, daemon.SdNotifyStopping)
	leave()
	srv.Drain()
	return err
}

// start is not interrupted by a signal: a recovery is quick, and best finished.
func start(options server.Options) (srv *server.Server, leave func(), refused <-chan error, err error) {
	if options.Config.Fleet != nil {
		return startInFleet(context.Background(), options)
	}
	srv, err = server.Start(context.Background(), options)
	return srv, func() {}, nil, err
}

func notify(log *slog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn("failed to notify systemd", "error", err)
	}
}

func writePidfile(path string) (remove func(), err error) {
	if path == "" {
		return func() {}, nil
	}
	if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
		err = os.WriteFile(path, fmt.Appendln(nil, os.Getpid()), 0o644)
	}
	if err != nil {
		return nil, fault.Advise(fmt.Errorf("write the pidfile: %w", err), "change server.pidfile")
	}
	return func() { _ = os.Remove(path) }, nil
}
