package ctl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

func (s *session) forwardCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forward HANDLE [[ADDRESS:]LOCAL:]PORT...",
		Short: "Reach a container's TCP ports from this machine, over the connection",
		Long: `Reach a container's TCP ports from this machine, over the connection.

It listens on 127.0.0.1 until it is interrupted, and opens no port on the
container's host. The port may be bound to the container's loopback. LOCAL is
PORT unless it is given, and 0 or nothing before the colon picks a free one.`,
		Example:           examples("forward db 5432", "forward web 8080:80 :9090"),
		GroupID:           groupNetwork,
		ValidArgsFunction: s.completeFirstHandle,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usageError(cmd, errors.New("forward needs a handle and a port"))
			}
			var forwards []portForward
			for _, arg := range args[1:] {
				f, err := parseForward(arg)
				if err != nil {
					return usageError(cmd, err)
				}
				forwards = append(forwards, f)
			}
			return untilInterrupted(s.forward(cmd.Context(), args[0], forwards))
		},
	}
}

type portForward struct {
	local netip.AddrPort
	port  uint16
}

func parseForward(text string) (portForward, error) {
	local, far := text, text
	if i := strings.LastIndexByte(text, ':'); i >= 0 {
		local, far = text[:i], text[i+1:]
	}
	if !strings.Contains(local, ":") {
		local = "127.0.0.1:" + local
	}
	if strings.HasSuffix(local, ":") {
		local += "0"
	}
	port, err := strconv.ParseUint(far, 10, 16)
	if err != nil || port == 0 {
		return portForward{}, fmt.Errorf("invalid forward %q: %q is not a port from 1 to 65535", text, far)
	}
	address, err := netip.ParseAddrPort(local)
	if err != nil {
		return portForward{}, fmt.Errorf("invalid forward %q: the local side must be PORT or ADDRESS:PORT", text)
	}
	return portForward{address, uint16(port)}, nil
}

// forward serves until ctx ends or the container is gone. Any other failure ends
// only one connection, so that a forward outlasts a restart of either server.
func (s *session) forward(ctx context.Context, handle string, forwards []portForward) error {
	host, err := s.host(ctx, handle)
	if err != nil {
		return err
	}
	if _, err := host.Info(ctx, handle); err != nil {
		return err
	}
	listeners := make([]*net.TCPListener, len(forwards))
	for i, f := range forwards {
		if listeners[i], err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(f.local)); err != nil {
			return fault.Unavailable.Of(fault.Port).Wrap(fault.Advise(err, fmt.Sprintf("choose another local port, or :%d for a free one", f.port)))
		}
		defer func() { _ = listeners[i].Close() }()
	}
	for i, f := range forwards {
		if err := s.printForward(listeners[i].Addr().String(), handle, f.port); err != nil {
			return err
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	var printing sync.Mutex
	serve := func(near *net.TCPConn, port uint16) error {
		err := relay(ctx, host, handle, port, near)
		if errors.Is(err, client.ErrUnknownHandle) || errors.Is(err, client.ErrUnsupported) {
			return err
		}
		if _, refused := errors.AsType[*client.Error](err); refused || errors.Is(err, client.ErrUnavailable) {
			printing.Lock()
			defer printing.Unlock()
			s.notef("%s", fault.Line(err))
		}
		return nil
	}
	for i, listener := range listeners {
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		group.Go(func() error {
			for {
				near, err := listener.AcceptTCP()
				if err != nil {
					return errors.Join(ctx.Err(), err)
				}
				group.Go(func() error { return serve(near, forwards[i].port) })
			}
		})
	}
	return group.Wait()
}

// relay joins a connection to a container's port, and closes it at the end.
func relay(ctx context.Context, host *client.Client, handle string, port uint16, near *net.TCPConn) error {
	defer func() { _ = near.Close() }()
	defer context.AfterFunc(ctx, func() { _ = near.Close() })()
	return splice(ctx, host, handle, port, near, near, near.CloseWrite)
}

func (s *session) printForward(local, handle string, port uint16) error {
	if s.json {
		return s.printJSON(struct {
			Local  string `json:"local"`
			Handle string `json:"handle"`
			Port   uint16 `json:"port"`
		}{local, handle, port})
	}
	return s.printLines([]string{fmt.Sprintf("%s -> %s:%d", local, quoteWord(handle), port)})
}

// dial joins standard input and output to a port, until the container's side ends.
func (s *session) dial(ctx context.Context, request *proto.DialRequest) error {
	if request.GetPort() > math.MaxUint16 {
		return fault.Invalid.Of(fault.Port).Errorf("port %d is out of range: ports go from 1 to 65535", request.GetPort())
	}
	host, err := s.host(ctx, request.GetHandle())
	if err != nil {
		return err
	}
	return splice(ctx, host, request.GetHandle(), uint16(request.GetPort()), s.stdin, s.stdout, nil)
}
