package initd

import (
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// The features of this build.
const (
	supported = initwire.Base | initwire.Processes | initwire.Supervision | initwire.Logs
	required  = initwire.Base
)

func (d *daemon) handle(request initwire.Message, files []int) {
	switch m := request.(type) {
	case *initwire.Hello:
		d.greet(m)
	case *initwire.Spawn:
		d.start(&m.Launch, initwire.Base, files, func(j *job) failure { return j.startShell(m, files[2]) })
	case *initwire.Exec:
		d.exec(m, files)
	case *initwire.Watch:
		if j := d.jobs[m.Job]; j != nil {
			j.watch(m.Seen)
		}
	case *initwire.Ack:
		if j := d.jobs[m.Job]; j != nil {
			j.acknowledge(m.Taken)
		}
	case *initwire.Release:
		for _, id := range m.Jobs {
			if j := d.jobs[id]; j != nil && j.ended {
				delete(d.jobs, id)
			}
		}
	case *initwire.Input:
		d.feed(m, files)
	case *initwire.Resize:
		d.call(m.Call, func(j *job) error { return j.resize(m.Rows, m.Columns) })
	case *initwire.Signal:
		d.call(m.Call, func(j *job) error { return j.signal(unix.Signal(m.Signal), m.Group) })
	case *initwire.Stop:
		d.call(m.Call, func(j *job) error {
			if j.service == nil {
				return unix.EINVAL
			}
			return j.service.stop(m.Kill)
		})
	case *initwire.Readers:
		if j := d.jobs[m.Job]; j != nil && m.Present {
			j.readerCame()
		} else if j != nil {
			j.readersLeft(j.flow.readerWait)
		}
	}
}

func (d *daemon) exec(m *initwire.Exec, files []int) {
	needs := initwire.Processes
	if m.LogPosition != 0 {
		needs |= initwire.Logs
	}
	if m.StopSignal != 0 {
		needs |= initwire.Supervision
	}
	d.start(&m.Launch, needs, files, func(j *job) failure {
		if m.LogPosition != 0 {
			j.log = newLog(take(files, 3), m.LogPosition)
		}
		j.flow.readerWait = milliseconds(m.ReaderMillis)
		j.readersLeft(j.flow.readerWait)
		if m.StopSignal != 0 {
			return j.supervise(m, take(files, 2))
		}
		return j.startProcess(m, files[2])
	})
}

func (d *daemon) greet(m *initwire.Hello) {
	d.server.greeted = true
	welcome := initwire.Welcome{Required: required}
	if d.features == 0 {
		if welcome.Errno = errnoOf(d.confine(m.Filter)); welcome.Errno == 0 {
			// A server that holds a feature back stands for an older release,
			// and so does the init that it starts.
			d.features = supported & m.Supported
		}
	}
	welcome.Supported, welcome.Hard = d.features, hardLimits()
	d.report(&welcome)
	for _, j := range d.jobs {
		j.reportWhole()
	}
	d.report(&initwire.CaughtUp{})
}

// call answers c with the outcome of do. A job that has ended needs nothing done.
func (d *daemon) call(c initwire.Call, do func(*job) error) {
	done := initwire.Done{Seq: c.Seq}
	if j := d.jobs[c.Job]; j != nil && !j.ended {
		done.Errno = errnoOf(do(j))
	}
	d.report(&done)
}

// hardLimits reads init's limits afresh, since the server may raise them.
func hardLimits() (hard initwire.Rlimits) {
	for resource := range hard {
		var limit unix.Rlimit
		_ = unix.Getrlimit(resource, &limit) // fails only for an unknown resource
		hard[resource] = limit.Max
	}
	return hard
}
