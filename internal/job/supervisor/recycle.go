package supervisor

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// recycledName is a job's directory that waits, emptied, for the next job. Making
// and deleting three inodes would be a fifth of the cost of a short one.
const recycledName = "spare"

// makeDir makes the job's directory, which may come with empty spools.
func (j *Job) makeDir() error {
	if j.s.hasRecycled.Swap(false) && unix.Renameat2(unix.AT_FDCWD, j.recycledDir(), unix.AT_FDCWD, j.dir, unix.RENAME_NOREPLACE) == nil {
		return nil
	}
	return os.Mkdir(j.dir, 0o755)
}

func (j *Job) recycledDir() string { return filepath.Join(j.s.opts.Dir, jobsName, recycledName) }

// removeDir removes the job's directory. j.disk must be held.
func (j *Job) removeDir() error {
	// Only spools that nobody has open, in a directory that never held more.
	reusable := j.spec == spec{} && j.unsaved && !j.hasExtraFiles
	if reusable && j.holds == 0 && j.s.open.Err() == nil && j.recycle() == nil {
		j.s.hasRecycled.Store(true)
		return nil
	}
	return os.RemoveAll(j.dir)
}

func (j *Job) recycle() error {
	for _, stream := range streams {
		path := filepath.Join(j.dir, stream.String())
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return err
		}
		// Not truncated: a socket may still refer to its pages, and ext4 would
		// flush the next job's output on close.
		if stat.Size > 0 {
			if err := unix.Unlink(path); err != nil {
				return err
			}
		}
	}
	return unix.Rename(j.dir, j.recycledDir())
}
