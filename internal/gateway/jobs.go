package gateway

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const (
	// maxJobLabels leaves room within the server's limit on labels.
	maxJobLabels = 200
	// A stream waits up to reattachPatience for a server that is restarting.
	reattachPatience = time.Minute
	reattachInterval = 100 * time.Millisecond
)

func jobLabel(prefix string, job uint32) string { return prefix + strconv.FormatUint(uint64(job), 10) }

// labelledJobs returns the jobs that have a label with a prefix, running or not.
func (s *sandbox) labelledJobs(prefix string) (jobs []uint32) {
	for _, l := range s.info.GetLabels() {
		if text, found := strings.CutPrefix(l.GetKey(), prefix); found {
			if job, err := strconv.ParseUint(text, 10, 32); err == nil {
				jobs = append(jobs, uint32(job))
			}
		}
	}
	slices.Sort(jobs)
	return jobs
}

func (s *sandbox) roomForJob() error {
	if len(s.labelledJobs(commandLabel))+len(s.labelledJobs(watcherLabel)) >= maxJobLabels {
		return fault.Exhausted.Errorf("a sandbox can have %d commands and watchers at once", maxJobLabels)
	}
	return nil
}

// exec starts a job. It is not cancelled with a request, which would lose the job's id.
func (g *Gateway) exec(s *sandbox, request *proto.ExecRequest) (*proto.ExecResponse, error) {
	request.Handle = &s.id
	return ask[*proto.ExecResponse](g.lifetime, s.host, request)
}

// asInvalid restates a missing user, directory or program, which the SDKs would
// take for a missing file or process.
func asInvalid(err error) error {
	if errors.Is(err, client.ErrNotFound) && !errors.Is(err, errNoSandbox) {
		return fault.Invalid.Wrap(err)
	}
	return err
}

// attach is Attach that goes on across a restart of the server.
func (s *sandbox) attach(ctx context.Context, job uint32, out *client.Output) (*proto.ExitStatus, error) {
	for lost := time.Now(); ; {
		began := time.Now()
		exit, err := s.host.Attach(ctx, s.id, job, out)
		if time.Since(began) > time.Second && !errors.Is(err, client.ErrUnreachable) {
			lost = time.Now()
		}
		if !errors.Is(err, client.ErrUnavailable) || time.Since(lost) > reattachPatience || !sleep(ctx, reattachInterval) {
			return exit, err
		}
	}
}

func (s *sandbox) signal(ctx context.Context, job uint32, signal syscall.Signal) error {
	return s.host.Signal(ctx, &proto.SignalRequest{Handle: &s.id, JobId: &job, Signal: new(uint32(signal)), Group: new(true)})
}

// abandon kills a job that nobody wants and has the server forget it. If the
// sandbox is paused, it waits until that is possible.
func (g *Gateway) abandon(s *sandbox, job uint32) {
	err := s.signal(g.lifetime, job, syscall.SIGKILL)
	for (errors.Is(err, client.ErrWrongState) || errors.Is(err, client.ErrUnavailable)) && sleep(g.lifetime, surveyInterval) {
		err = s.signal(g.lifetime, job, syscall.SIGKILL)
	}
	if err == nil {
		_, err = s.attach(g.lifetime, job, &client.Output{})
	}
	if !errors.Is(err, client.ErrNoSuchJob) {
		g.warn("end a job", s, err)
	}
}

// endOrphans ends the jobs that served the requests of an earlier gateway. Those
// that outlast a request have labels.
func (g *Gateway) endOrphans(s *sandbox) {
	wanted := slices.Concat(s.labelledJobs(commandLabel), s.labelledJobs(watcherLabel))
	for _, job := range s.info.GetJobIds() {
		if !slices.Contains(wanted, uint32(job)) {
			go g.abandon(s, uint32(job))
		}
	}
}
