package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const maxConnections = 4096

// maxRefusing bounds the descriptors that a flood of refused clients can hold.
const maxRefusing = 256

func (s *Server) socketPaths() []string {
	if owners := s.config.Owners; owners != nil {
		return []string{s.config.Server.Socket, owners.Socket}
	}
	return []string{s.config.Server.Socket}
}

// serveSockets serves the main socket last, since clients take it as the sign of a start.
func (s *Server) serveSockets() (err error) {
	if owners := s.config.Owners; owners != nil {
		if s.restricted, err = listenWatched(owners.Socket, owners.SocketMode); err != nil {
			return err
		}
		s.serve(s.restricted, s.identify)
	}
	if s.socket, err = listenWatched(s.config.Server.Socket, s.config.Server.SocketMode); err == nil {
		s.Serve(s.socket)
	}
	return err
}

// listenWatched returns a socket whose backlog the order of requests takes into account.
func listenWatched(path string, mode fs.FileMode) (*watchedListener, error) {
	socket, err := listenSocket(path, mode)
	if err != nil {
		return nil, err
	}
	return watchListener(socket.(*net.UnixListener))
}

// An admission prepares a new connection for its listener's kind of client, or refuses it.
type admission func(*connection) error

// listenSocket replaces a stale socket. The caller has locked the path.
func listenSocket(path string, mode fs.FileMode) (net.Listener, error) {
	if err := clearSocketPath(path); err != nil {
		return nil, err
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer func() { _ = file.Close() }()
	// Nobody can connect before listen, so nobody gets in under the wrong mode.
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err == nil {
		if err = os.Chmod(path, mode); err == nil {
			err = unix.Listen(fd, maxConnections)
		}
	}
	if err != nil {
		return nil, fault.Advise(fmt.Errorf("listen on %s: %w", path, err), "choose a server.unix_domain_path of under 108 bytes")
	}
	listener, err := net.FileListener(file)
	if err == nil {
		listener.(*net.UnixListener).SetUnlinkOnClose(true)
	}
	return listener, err
}

func (s *Server) accept(listener net.Listener, prepare admission) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			s.admit(conn, prepare)
		case errors.Is(err, net.ErrClosed):
			return
		case isOutOfDescriptors(err) && s.descriptors.Yield():
			// This client may be the one that comes to destroy a container.
		case isOutOfDescriptors(err):
			s.refuseOne(listener, err)
		default:
			s.log.Warn("failed to accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func isOutOfDescriptors(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)
}

func (s *Server) admit(conn net.Conn, prepare admission) {
	if err := s.descriptors.Check(); err != nil {
		s.refuse(conn, err) // not in the background, where many would add up
		return
	}
	c := newConnection(s, conn)
	err := prepare(c)
	if err == nil {
		err = s.registry.connect(c)
	}
	if err == nil {
		s.busy.Go(c.serve)
		return
	}
	c.shutDown()
	c.account.close()
	c.charge.Release()
	if s.refusing.Add(1) > maxRefusing {
		s.refusing.Add(-1)
		_ = conn.Close()
		return
	}
	go func() {
		defer s.refusing.Add(-1)
		s.refuse(conn, err)
	}()
}

// refuseOne tells a waiting client why it cannot be served. Accept reports a
// lack of descriptors whether or not one waits, so the wait must be short.
func (s *Server) refuseOne(listener net.Listener, cause error) {
	const moment = 20 * time.Millisecond
	defer time.Sleep(moment)
	timed, ok := listener.(interface{ SetDeadline(time.Time) error })
	if !ok {
		return
	}
	defer s.descriptors.Borrow()()
	_ = timed.SetDeadline(time.Now().Add(time.Millisecond))
	defer func() { _ = timed.SetDeadline(time.Time{}) }()
	if conn, err := listener.Accept(); err == nil {
		s.refuse(conn, cause)
	}
}

// refuse answers the request that a client has sent or is about to, and hangs up.
func (s *Server) refuse(conn net.Conn, cause error) {
	_ = conn.SetDeadline(time.Now().Add(100 * time.Millisecond))
	var features compat.Features
	if first, err := proto.NewReader(conn, 64<<10).Read(); err == nil && first.GetType() == proto.Message_Hello {
		if hello, err := first.Request(); err == nil {
			features = s.sharedFeatures(hello.(*proto.HelloRequest))
		}
	}
	_ = conn.SetDeadline(time.Now().Add(100 * time.Millisecond))
	_ = proto.Write(conn, errorResponse(cause, features))
	_ = conn.Close()
}
