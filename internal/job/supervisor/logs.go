package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/job/joblog"
)

// A logSource is one stream of a job, for package joblog.
type logSource struct {
	job    *Job
	stream Stream
}

func (l logSource) Length() (uint64, error) {
	spools, release, err := l.job.open()
	if err != nil {
		return 0, err
	}
	defer release()
	return spools[l.stream].length()
}

func (l logSource) Follow(ctx context.Context, from uint64, emit func(uint64, []byte) error) error {
	return l.job.follow(ctx, From{Stdout: from, Stderr: from}, []Stream{l.stream}, func(c Chunk) error {
		return emit(c.Offset, c.Data)
	})
}

// publish makes the job's log sockets, if they are wanted and not there yet.
func (j *Job) publish() {
	if err := j.openSockets(); err != nil {
		j.s.opts.Log.Warn("cannot make a job's log sockets", "job", j.id, "error", err)
	}
}

func (j *Job) openSockets() error {
	j.disk.Lock()
	defer j.disk.Unlock()
	// Every user of the host can read them, so a process has none unless it discards its output.
	if j.published || j.detached || j.Spool == initwire.Flow {
		return nil
	}
	j.published, j.hasExtraFiles = true, true
	if err := os.Chmod(j.dir, 0o755); err != nil {
		return err
	}
	for _, stream := range streams {
		socket, err := joblog.Listen(j.s.open, filepath.Join(j.dir, stream.String()+".sock"), logSource{j, stream})
		if err != nil {
			return err
		}
		j.sockets = append(j.sockets, socket)
	}
	return nil
}

// unpublish removes the log sockets for good. j.disk must be held.
func (j *Job) unpublish() {
	j.published = true
	j.putOff(nil)
	sockets := j.sockets
	if j.sockets = nil; sockets == nil {
		return
	}
	// The last readers may not have opened the spools before the job is forgotten.
	_, release, err := j.openLocked()
	for _, socket := range sockets {
		socket.Close()
	}
	if err == nil {
		go func() {
			defer release()
			for _, socket := range sockets {
				socket.Wait()
			}
		}()
	}
}

// startSyslog has the lines of a tagged job logged.
func (j *Job) startSyslog() error {
	if j.LogTag == "" {
		return nil
	}
	for stream, priority := range []joblog.Priority{Stdout: joblog.UserInfo, Stderr: joblog.UserError} {
		source := logSource{j, Stream(stream)}
		bookmark, err := os.OpenFile(filepath.Join(j.dir, source.stream.String()+".logged"), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return fmt.Errorf("prepare for syslog: %w", err)
		}
		release := j.Hold()
		go func() {
			defer release()
			defer func() { _ = bookmark.Close() }()
			syslog := joblog.Syslog{Socket: j.s.opts.SyslogSocket, Tag: j.LogTag, Priority: priority, Bookmark: bookmark}
			if err := syslog.Forward(context.Background(), source); err != nil && !errors.Is(err, ErrClosed) {
				j.s.opts.Log.Warn("some of a job's lines did not reach syslog", "job", j.id, "error", err)
			}
		}()
	}
	return nil
}
