package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/job/initwire"
)

const recordName = "job.json"

// A spec is what stays true of a job. The zero value is a plain script.
type spec struct {
	Spool    initwire.Spool `json:"spool"`
	LogTag   string         `json:"log_tag,omitempty"`
	Terminal bool           `json:"terminal,omitempty"`
	Main     bool           `json:"main,omitempty"`
	// Logged is read off the files, which outlast a record that a power cut has
	// emptied or an older server has rewritten.
	Logged bool `json:"-"`
}

type result struct {
	Exit
	// SpoolErrno says why some of the output is missing.
	SpoolErrno syscall.Errno `json:"spool_errno,omitempty"`
}

// A record is a job's job.json. A plain script has none until it has ended.
type record struct {
	spec
	Result *result `json:"result,omitempty"`
	// Status is the latest of a main process.
	Status Status `json:"status,omitzero"`
}

func (j *Job) writeRecord(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	path := filepath.Join(j.dir, recordName)
	switch {
	case !j.s.opts.Durable: // What loses the record also ends the container.
		return atomicfile.Write(path, data, atomicfile.NoSync)
	case r.Result == nil:
		return atomicfile.Write(path, data, atomicfile.SyncFile)
	}
	// The output goes first, so that no result stands beside a part of it.
	if err := j.syncOutput(); err != nil {
		return err
	}
	return errors.Join(atomicfile.Write(path, data, atomicfile.SyncAll), atomicfile.SyncPath(filepath.Dir(j.dir)))
}

// saveStatus stores how a main process that has not ended fares. The next server
// cannot ask an init that is paused, and init does not know why a run was killed.
func (j *Job) saveStatus(status Status) {
	j.disk.Lock()
	defer j.disk.Unlock()
	if j.detached || isClosed(j.done) {
		return
	}
	if err := j.writeRecord(record{spec: j.spec, Status: status}); err != nil {
		j.s.opts.Log.Warn("only warden-init has the status of the main process", "job", j.id, "error", err)
	}
}

func (j *Job) syncOutput() error {
	paths := []string{j.logPath()}
	for _, stream := range streams {
		paths = append(paths, filepath.Join(j.dir, stream.String()))
	}
	for _, path := range paths {
		if err := atomicfile.SyncPath(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func readRecord(dir string) (r record, err error) {
	data, err := os.ReadFile(filepath.Join(dir, recordName))
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && r.Spool > initwire.Flow {
		err = fmt.Errorf("unknown spool %d", r.Spool)
	}
	if err != nil {
		return record{}, err
	}
	return r, nil
}

// readRecords returns the jobs in a container's directory. A damaged record
// reads as that of a plain script that runs, and init is asked how it fares.
func readRecords(dir string) (map[uint32]record, error) {
	entries, err := os.ReadDir(filepath.Join(dir, jobsName))
	records := map[uint32]record{}
	for _, entry := range entries {
		id, notID := strconv.ParseUint(entry.Name(), 10, 32)
		if notID != nil {
			continue
		}
		r, damage := readRecord(filepath.Join(dir, jobsName, entry.Name()))
		if records[uint32(id)] = r; damage != nil {
			err = errors.Join(err, fmt.Errorf("job %d: %w", id, damage))
		}
	}
	return records, err
}

// Peek returns, in order, the jobs in a container's directory that are not
// recorded as ended. It changes nothing and leaves init alone.
func Peek(dir string) []uint32 {
	records, _ := readRecords(dir) // as much as can be read
	var ids []uint32
	for id, r := range records {
		if r.Result == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// load takes up the jobs that an earlier server left.
func (s *Supervisor) load() {
	s.hasRecycled.Store(true) // an earlier server may have left one
	records, err := readRecords(s.opts.Dir)
	if err != nil {
		s.opts.Log.Warn("cannot read the records of all jobs", "error", err)
	}
	for id, r := range records {
		j := s.newJob(id, r.spec)
		if _, err := os.Lstat(j.logPath()); err == nil {
			j.Logged = true
		}
		close(j.started)
		if j.status = r.Status; r.Result != nil {
			j.result, j.ending, j.published = *r.Result, true, true
			close(j.done)
		}
		s.jobs[id] = j
	}
	for _, j := range s.all() {
		j.publish()
		if err := j.startSyslog(); err != nil {
			s.opts.Log.Warn("cannot log a job's output", "job", j.id, "error", err)
		}
	}
}
