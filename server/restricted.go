package server

import (
	"errors"
	"fmt"
	"net"
	osuser "os/user"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/container"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/access/restrict"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// maxOwnersConnections leaves room for the clients of the main socket.
const maxOwnersConnections = maxConnections * 3 / 4

// identify makes a connection that of the owner whose uid the kernel reports.
func (s *Server) identify(c *connection) error {
	uid, err := peerUID(c.conn.(*net.UnixConn))
	if err != nil {
		return err
	}
	who := owner.ForUID(uid)
	// A user with subordinate ids could otherwise have a quota for each of them.
	if _, listed := s.config.Owners.Users[who]; !listed {
		if _, err := osuser.LookupId(strconv.FormatUint(uint64(uid), 10)); err != nil {
			return fault.Denied.New(fmt.Sprintf("uid %d is not a user of this host", uid), "have the operator add it to owners.users")
		}
	}
	c.owner, c.charge = who, s.host.Quotas().Open(who)
	return c.charge.Raise(quota.Amounts{quota.Connections: 1})
}

func peerUID(conn *net.UnixConn) (uint32, error) {
	socket, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	var refused error
	err = socket.Control(func(fd uintptr) { peer, refused = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, refused); err != nil {
		return 0, fmt.Errorf("ask who the client is: %w", err)
	}
	return peer.Uid, nil
}

func (c *connection) restricted() bool { return c.owner != owner.None }

func (c *connection) client() restrict.Client {
	return restrict.Client{Owner: c.owner, Config: c.server.config}
}

// containers returns those that the client sees, oldest first.
func (h hooks) containers() []container.Container {
	return slices.DeleteFunc(h.server.registry.containers(), func(c container.Container) bool { return !h.peer.owner.Sees(c.Handle()) })
}

// read decodes a request, which is the only way that one reaches the hooks.
func (c *connection) read(message *proto.Message) (proto.Payload, error) {
	req, err := decode(message)
	if err == nil && c.restricted() {
		err = c.client().Screen(req)
	}
	return req, err
}
