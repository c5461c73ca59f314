package initd

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// maxProbeReply is how much of a reply is read. Closing a socket with data
// unread resets the connection, which servers log as an error.
const maxProbeReply = 256 << 10

// A probe is a health check by TCP or HTTP. It needs no process, so it is cheap
// enough to run several times a second, and works in any image.
type probe struct {
	poller        poller
	socket, timer int
	request       []byte // empty if a connection is enough
	statusLine    [len("HTTP/1.1 200")]byte
	received      int
	done          func(passed bool)
}

// connect starts a probe that sends the check's one argument.
func (s *service) connect(check *program, done func(passed bool)) failure {
	p := &probe{poller: s.job.d.poller, socket: none, timer: none, request: []byte(strings.TrimSuffix(check.args[0], nul)), done: done}
	if err := p.start(&s.request.Service); err != nil {
		p.close()
		return failAt(initwire.StepStdio, err)
	}
	s.cancelCheck = p.close
	return failure{}
}

func (p *probe) start(m *initwire.Service) (err error) {
	if p.socket, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return err
	}
	err = unix.Connect(p.socket, &unix.SockaddrInet4{Addr: m.CheckAddress, Port: int(m.CheckPort)})
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	if err := p.poller.after(&p.timer, milliseconds(m.CheckTimeoutMillis), p.judgeReply); err != nil {
		return err
	}
	return p.poller.watch(p.socket, unix.EPOLLOUT, p.send)
}

// send also tells whether the socket has connected, even with nothing to send.
func (p *probe) send() {
	switch n, err := unix.SendmsgN(p.socket, p.request, nil, nil, unix.MSG_NOSIGNAL); {
	case errors.Is(err, unix.EAGAIN):
	case err != nil || n < len(p.request):
		p.finish(false)
	case len(p.request) == 0:
		p.finish(true)
	case p.poller.watch(p.socket, unix.EPOLLIN, p.receive) != nil:
		p.finish(false)
	}
}

func (p *probe) receive() {
	n, err := unix.Read(p.socket, scratch[:])
	if errors.Is(err, unix.EAGAIN) {
		return
	}
	if n > 0 {
		copy(p.statusLine[min(p.received, len(p.statusLine)):], scratch[:n])
		p.received += n
	}
	if n <= 0 || p.received >= maxProbeReply {
		p.judgeReply()
	}
}

// judgeReply goes by the status alone, whether or not the body has ended.
func (p *probe) judgeReply() {
	line := string(p.statusLine[:])
	p.finish(p.received >= len(line) && strings.HasPrefix(line, "HTTP/1.") && strings.HasPrefix(line[len("HTTP/1.1"):], " 2"))
}

func (p *probe) finish(passed bool) {
	p.close()
	p.done(passed)
}

func (p *probe) close() {
	p.poller.close(&p.socket)
	p.poller.close(&p.timer)
}
