package logging

import (
	"log/slog"
	"log/syslog"
	"strings"
	"time"
)

const (
	syslogBacklog = 4096
	flushTimeout  = time.Second
)

// A syslogSink sends lines from a goroutine of its own and drops them when
// the daemon is absent or behind: a stalled syslog must not stall requests.
type syslogSink struct {
	socket, name  string
	lines         chan string
	closing, done chan struct{}
}

func newSyslog(socket, name string) *syslogSink {
	s := &syslogSink{socket, name, make(chan string, syslogBacklog), make(chan struct{}), make(chan struct{})}
	go s.run()
	return s
}

// handler leaves out the time, which syslog adds, so each line begins with its level.
func (s *syslogSink) handler(level slog.Level) slog.Handler {
	return slog.NewTextHandler(s, &slog.HandlerOptions{Level: level, ReplaceAttr: func(groups []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey && len(groups) == 0 {
			return slog.Attr{}
		}
		return a
	}})
}

// Write takes one whole line, as slog's handlers give it.
func (s *syslogSink) Write(line []byte) (int, error) {
	select {
	case s.lines <- string(line):
	default:
	}
	return len(line), nil
}

func (s *syslogSink) run() {
	defer close(s.done)
	var daemon *syslog.Writer
	for {
		var line string
		select {
		case line = <-s.lines:
		case <-s.closing:
			if len(s.lines) > 0 {
				continue
			}
			if daemon != nil {
				_ = daemon.Close()
			}
			return
		}
		if daemon == nil {
			daemon = s.dial()
		}
		if daemon != nil {
			_ = send(daemon, line) // there is nowhere to report it
		}
	}
}

func (s *syslogSink) dial() *syslog.Writer {
	network := "unixgram"
	if s.socket == "" {
		network = ""
	}
	daemon, _ := syslog.Dial(network, s.socket, syslog.LOG_USER, s.name)
	return daemon
}

func send(daemon *syslog.Writer, line string) error {
	switch {
	case strings.HasPrefix(line, "level=ERROR"):
		return daemon.Err(line)
	case strings.HasPrefix(line, "level=WARN"):
		return daemon.Warning(line)
	case strings.HasPrefix(line, "level=INFO"):
		return daemon.Info(line)
	default:
		return daemon.Debug(line)
	}
}

// Close waits a moment for the lines that are still queued.
func (s *syslogSink) Close() error {
	close(s.closing)
	select {
	case <-s.done:
	case <-time.After(flushTimeout):
	}
	return nil
}
