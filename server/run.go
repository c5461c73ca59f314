package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/logging"
	"github.com/warden/warden/internal/version"
)

// RunOptions configure [Run]. The zero value gives a server with all the defaults.
type RunOptions struct {
	// ConfigFile is the path of a warden.yml, or empty for none.
	ConfigFile string
	// Log replaces the log that the configuration describes.
	Log *slog.Logger
	// InitPath is empty for the warden-init beside the running program.
	InitPath string
	// Ready is called once the socket, whose path it is given, is being served.
	Ready func(socket string)
	// Draining is called when the server begins to shut down.
	Draining func()
}

// Run is the whole of wardend, for a program that embeds it. It serves until ctx
// ends, drains, and returns. Containers keep running, and the next Run or wardend
// takes them up.
//
// The program must run as root and be built with cgo. Run sets its umask to 022,
// because clients read the depot as ordinary users. The server starts the program
// again to set up containers and to copy files. Such a process never reaches main,
// but it does run the initializers of some of the program's packages.
func Run(ctx context.Context, o RunOptions) error {
	cfg, warnings, err := config.Load(o.ConfigFile)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return fault.Denied.New("not running as root", "start it with sudo, since it makes namespaces, mounts and firewall rules")
	}
	syscall.Umask(0o022)
	log := o.Log
	if log == nil {
		configured, file, err := logging.New(cfg.Logging)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		log = configured
	}

	// The start is not interrupted, because a recovery is quick and best finished.
	s, leave, refused, err := start(context.WithoutCancel(ctx), Options{Config: cfg, Log: log, InitPath: o.InitPath})
	if err != nil {
		return err
	}
	for _, warning := range append(warnings, cfg.Overlaps()...) {
		log.Warn(warning)
	}
	removePidfile, err := writePidfile(cfg.Server.Pidfile)
	if err == nil {
		defer removePidfile()
		log.Info("serving", "socket", cfg.Server.Socket, "containers", len(s.Handles()), "version", version.String())
		if o.Ready != nil {
			o.Ready(cfg.Server.Socket)
		}
		select {
		case <-ctx.Done():
		case err = <-refused:
		}
	}
	log.Info("draining")
	if o.Draining != nil {
		o.Draining()
	}
	leave()
	s.Drain()
	return err
}

func start(ctx context.Context, options Options) (s *Server, leave func(), refused <-chan error, err error) {
	if options.Config.Fleet != nil {
		return startInFleet(ctx, options)
	}
	s, err = Start(ctx, options)
	return s, func() {}, nil, err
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
