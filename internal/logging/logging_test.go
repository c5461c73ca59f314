package logging

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warden/warden/internal/config"
)

func TestFileIsAppendedToAndLinesCannotBeForged(t *testing.T) {
	cfg := config.Logging{Level: slog.LevelWarn, File: filepath.Join(t.TempDir(), "new", "warden.log")}
	for range 2 {
		log, closer, err := New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		log.Info("too quiet")
		log.Warn("created", "handle", "a\nlevel=ERROR \x1b[2J")
		if err := closer.Close(); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(cfg.File)
	const want = `level=WARN msg=created handle="a\nlevel=ERROR \x1b[2J"` + "\n"
	if err != nil || strings.Count(string(text), want) != 2 || strings.Count(string(text), "\n") != 2 {
		t.Errorf("the log holds %q (%v), want %q twice", text, err, want)
	}
}

func TestFileThatCannotBeOpened(t *testing.T) {
	if _, _, err := New(config.Logging{File: t.TempDir()}); err == nil || !strings.Contains(err.Error(), "is a directory") {
		t.Errorf("got %v", err)
	}
}

func TestSyslogGetsPrioritiesAndMayStall(t *testing.T) {
	dir := t.TempDir()
	daemon, err := net.ListenPacket("unixgram", filepath.Join(dir, "s"))
	if err != nil {
		t.Fatal(err)
	}
	defer daemon.Close()
	log, closer, err := open(config.Logging{File: os.DevNull, Syslog: "cell.warden"}, filepath.Join(dir, "s"))
	if err != nil {
		t.Fatal(err)
	}
	defer closer.Close()

	log.Info("one")
	log.With("handle", "h").Error("two")
	_ = daemon.SetDeadline(time.Now().Add(time.Minute))
	for _, want := range [][2]string{{"<14>", "level=INFO msg=one\n"}, {"<11>", "level=ERROR msg=two handle=h\n"}} {
		buffer := make([]byte, 1024)
		n, _, err := daemon.ReadFrom(buffer)
		if got := string(buffer[:n]); err != nil || !strings.HasPrefix(got, want[0]) || !strings.HasSuffix(got, want[1]) || !strings.Contains(got, " cell.warden[") {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
	for range 2 * syslogBacklog { // would block for good if it waited for the daemon
		log.Info("unread")
	}
}
