// Package logging opens the server's own log.
package logging

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
)

// New returns a logger that writes lines of key=value to the file, or else to
// standard error, and also to syslog if that is named. Values are quoted where
// they need it, so that no client can forge a line.
func New(cfg config.Logging) (*slog.Logger, io.Closer, error) {
	return open(cfg, "")
}

// open takes the syslog socket's path; "" stands for the system's.
func open(cfg config.Logging, syslogSocket string) (*slog.Logger, io.Closer, error) {
	var sinks closers
	out := os.Stderr
	if cfg.File != "" {
		var err error
		if out, err = openFile(cfg.File); err != nil {
			return nil, nil, fault.Advise(fmt.Errorf("open the log: %w", err), "correct logging.file")
		}
		sinks = append(sinks, out)
	}
	var handler slog.Handler = slog.NewTextHandler(out, &slog.HandlerOptions{Level: cfg.Level})
	if cfg.Syslog != "" {
		sink := newSyslog(syslogSocket, cfg.Syslog)
		sinks = append(sinks, sink)
		handler = slog.NewMultiHandler(handler, sink.handler(cfg.Level))
	}
	return slog.New(handler), sinks, nil
}

// openFile appends, so that logrotate's copytruncate leaves no hole.
func openFile(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
}

type closers []io.Closer

func (all closers) Close() (err error) {
	for _, c := range all {
		err = errors.Join(err, c.Close())
	}
	return err
}
