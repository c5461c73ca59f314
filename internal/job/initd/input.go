package initd

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// An input feeds a job's standard input from the server's memfds, so that data
// which the job is slow to take is not the container's memory.
type input struct {
	job *job
	fd  int // none once the job takes no more
	// queue has one entry per server at most: each waits for its answer.
	queue   []pendingInput
	midLine bool // the last byte written did not end a line
}

type pendingInput struct {
	*initwire.Input
	from   *connection
	memfd  int
	offset int64
	// eof is what is still to be typed after the data, to close a terminal.
	eof []byte
}

// open returns the job's end of a pipe, or of nothing if it gets no input.
func (in *input) open(wanted bool) (r int, err error) {
	if !wanted {
		return duplicate(in.job.d.null)
	}
	if r, in.fd, err = stdioPipe(); err != nil {
		return none, err
	}
	return r, unix.SetNonblock(in.fd, true)
}

func (d *daemon) feed(m *initwire.Input, files []int) {
	switch j := d.jobs[m.Job]; {
	case j == nil || j.input.fd == none:
		d.report(&initwire.Done{Seq: m.Seq, Errno: unix.EPIPE})
	case len(files) != 1:
		d.report(&initwire.Done{Seq: m.Seq, Errno: unix.EMFILE})
	default:
		j.input.queue = append(j.input.queue, pendingInput{Input: m, from: d.server, memfd: take(files, 0)})
		j.input.ready()
	}
}

// ready writes once, so that a fast reader does not starve other jobs.
func (in *input) ready() {
	poller := in.job.d.poller
	p := &in.queue[0]
	finished, err := in.write(p)
	if errors.Is(err, unix.EAGAIN) {
		err = nil
	}
	if finished {
		last := p.Close
		if in.answer(0); last {
			in.close()
		}
	}
	if len(in.queue) == 0 {
		poller.unwatch(in.fd)
	} else if err == nil && !poller.watching(in.fd) {
		err = poller.watch(in.fd, unix.EPOLLOUT, in.ready)
	}
	if err != nil {
		in.close()
	}
}

func (in *input) write(p *pendingInput) (finished bool, err error) {
	n, err := unix.Pread(p.memfd, scratch[:], p.offset)
	if err != nil {
		return false, err
	}
	if n > 0 {
		written, err := unix.Write(in.fd, scratch[:n])
		if err != nil || written == 0 {
			return false, err
		}
		p.offset += int64(written)
		in.midLine = scratch[written-1] != '\n' && scratch[written-1] != '\r'
		if written < n || n == len(scratch) {
			return false, nil
		}
	}
	if !p.Close || in.job.terminal() == none {
		return true, nil
	}
	if p.eof == nil {
		p.eof = endOfFile(in.fd, in.midLine)
	}
	if n, err = unix.Write(in.fd, p.eof); err != nil {
		return false, err
	}
	p.eof = p.eof[n:]
	return len(p.eof) == 0, nil
}

// answer removes the first entry and tells its sender, if that is still there.
func (in *input) answer(errno unix.Errno) {
	p := in.queue[0]
	in.queue = in.queue[1:]
	closeFD(&p.memfd)
	if d := in.job.d; p.from == d.server {
		d.report(&initwire.Done{Seq: p.Seq, Errno: errno})
	}
}

func (in *input) close() {
	in.job.d.poller.close(&in.fd)
	for len(in.queue) > 0 {
		in.answer(unix.EPIPE)
	}
}
