package initd

import "github.com/warden/warden/internal/job/initwire"

// reportStatus tells the server of a change. Changes need no request, so they
// must not pile up for a server that does not read.
func (j *job) reportStatus() {
	d := j.d
	if j.statusOwed = d.server != nil && len(d.server.outbox) > 0; !j.statusOwed {
		d.report(&j.status)
	}
}

func (d *daemon) reportOwedStatuses() {
	for _, j := range d.jobs {
		if j.statusOwed {
			j.reportStatus()
		}
	}
}

// reportWhole tells the server all there is to know of a job.
func (j *job) reportWhole() {
	if j.statusOwed = false; j.service != nil || j.status.Blocked {
		j.d.report(&j.status)
	}
	if j.ended {
		j.d.report(&j.exit)
	} else {
		j.d.report(&initwire.Running{Job: j.launch.Job})
	}
}
