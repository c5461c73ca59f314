package initd

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// A connection is init's link to the current server.
type connection struct {
	fd      int
	greeted bool
	// outbox holds the reports that the socket had no room for. No request is
	// read while it has any, which bounds it by the number of jobs.
	outbox [][]byte
	rights []byte // room for the descriptors of one request
}

func (d *daemon) listen() error {
	if err := unix.SetNonblock(initwire.ControlFD, true); err != nil {
		return err
	}
	return d.poller.watch(initwire.ControlFD, unix.EPOLLIN, d.accept)
}

// accept takes a new server in place of the old one.
func (d *daemon) accept() {
	// What a dead server had already sent comes first, or the new one would be
	// told that a job which is about to start does not exist.
	for more := true; more && d.server != nil; {
		more = d.receive()
	}
	d.hangUp()
	fd, _, err := unix.Accept4(initwire.ControlFD, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	if err != nil {
		return
	}
	d.server = &connection{fd: fd, rights: make([]byte, unix.CmsgSpace(4*initwire.MaxFiles))}
	d.await(unix.EPOLLIN)
}

func (d *daemon) hangUp() {
	if d.server != nil {
		d.poller.close(&d.server.fd)
		d.server = nil
		for _, j := range d.jobs {
			j.readersLeft(serverWait)
		}
	}
}

func (d *daemon) await(events uint32) {
	if d.poller.watch(d.server.fd, events, d.serve) != nil {
		d.hangUp()
	}
}

func (d *daemon) serve() {
	if len(d.server.outbox) == 0 {
		d.receive()
	} else if d.flush() {
		d.await(unix.EPOLLIN)
		d.reportOwedStatuses()
	}
}

// receive handles one request, and reports whether there may be more.
func (d *daemon) receive() bool {
	c := d.server
	n, rightsLen, _, _, err := unix.Recvmsg(c.fd, scratch[:initwire.MaxMessage], c.rights, unix.MSG_CMSG_CLOEXEC)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return false
	case errors.Is(err, unix.ECONNRESET): // reported once, ahead of what is still queued
		return true
	case err != nil || n == 0:
		d.hangUp()
		return false
	}
	files := parseRights(c.rights[:rightsLen])
	defer closeAll(files)
	if request, err := initwire.Decode(scratch[:n]); err == nil {
		d.handle(request, files)
	}
	return true
}

func parseRights(control []byte) []int {
	if len(control) == 0 {
		return nil
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(control)
	if err != nil {
		return nil
	}
	files, _ := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	return files
}

// take moves a descriptor out of a request's, which are otherwise closed.
func take(files []int, i int) int {
	fd := files[i]
	files[i] = none
	return fd
}

// report sends m if a server is there. The next one is told what still matters.
func (d *daemon) report(m initwire.Message) {
	c := d.server
	if c == nil || !c.greeted {
		return
	}
	c.outbox = append(c.outbox, initwire.Encode(m))
	if len(c.outbox) == 1 && !d.flush() {
		d.await(unix.EPOLLOUT)
	}
}

// flush reports whether it emptied the outbox.
func (d *daemon) flush() bool {
	c := d.server
	for len(c.outbox) > 0 {
		// EPIPE drops the report; receive then finds that the server has gone.
		if _, err := unix.Write(c.fd, c.outbox[0]); err != nil && !errors.Is(err, unix.EPIPE) {
			return false
		}
		c.outbox = c.outbox[1:]
	}
	c.outbox = nil
	return true
}
