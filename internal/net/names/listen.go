package names

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// What one container can ask of the resolver. Past these, its queries wait in
// its own sockets, where the kernel drops the excess.
const (
	queriesPerSecond = 1000
	queryBurst       = 2000
	maxPending       = 128
	maxConnections   = 16

	idleTimeout = 10 * time.Second
)

// listeners are one container's own sockets.
type listeners struct {
	udp    *net.UDPConn
	tcp    net.Listener
	from   netip.Addr
	answer func(*dns.Msg) *dns.Msg
	rate   *rate.Limiter

	life context.Context // ends at close
	end  context.CancelFunc
}

func listen(v *View, answer func(*dns.Msg) *dns.Msg) (*listeners, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) {
			// A new resolver listens before the old one ends, so that no query is refused.
			err = errors.Join(unix.BindToDevice(int(fd), v.Device), unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
		})
		return errors.Join(controlErr, err)
	}}
	config.SetMultipathTCP(false)
	udp, err := config.ListenPacket(context.Background(), "udp4", v.Listen.String())
	if err != nil {
		return nil, err
	}
	tcp, err := config.Listen(context.Background(), "tcp4", v.Listen.String())
	if err != nil {
		return nil, errors.Join(err, udp.Close())
	}
	l := &listeners{
		udp: udp.(*net.UDPConn), tcp: netutil.LimitListener(tcp, maxConnections),
		from: v.Address, answer: answer, rate: rate.NewLimiter(queriesPerSecond, queryBurst),
	}
	l.life, l.end = context.WithCancel(context.Background())
	go l.serveUDP()
	go l.serveTCP()
	return l, nil
}

func (l *listeners) close() {
	l.end()
	_, _ = l.udp.Close(), l.tcp.Close()
}

// admit waits until the container may ask again, and is false once it is gone.
func (l *listeners) admit() bool { return l.rate.Wait(l.life) == nil }

// serveUDP stands in for the library's server, which has no bound on its goroutines.
func (l *listeners) serveUDP() {
	pending := make(chan struct{}, maxPending)
	buffer := make([]byte, udpSize)
	for l.admit() {
		n, from, err := l.udp.ReadFromUDPAddrPort(buffer)
		query := new(dns.Msg)
		if err != nil || from.Addr() != l.from || query.Unpack(buffer[:n]) != nil || query.Response {
			continue
		}
		pending <- struct{}{}
		go func() {
			defer func() { <-pending }()
			size := dns.MinMsgSize
			if options := query.IsEdns0(); options != nil {
				size = min(int(options.UDPSize()), udpSize)
			}
			if packet, err := l.reply(query, size).Pack(); err == nil {
				_, _ = l.udp.WriteToUDPAddrPort(packet, from) // the client asks again
			}
		}()
	}
}

func (l *listeners) serveTCP() {
	for l.admit() {
		if conn, err := l.tcp.Accept(); err == nil {
			go l.serveConnection(&dns.Conn{Conn: conn})
		}
	}
}

func (l *listeners) serveConnection(conn *dns.Conn) {
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(l.life, hangUp)()
	if conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap() != l.from {
		return
	}
	for l.admit() && conn.SetDeadline(time.Now().Add(idleTimeout)) == nil {
		query, err := conn.ReadMsg()
		if err != nil || query.Response || conn.WriteMsg(l.reply(query, dns.MaxMsgSize)) != nil {
			return
		}
	}
}

// reply returns an answer of at most size bytes.
func (l *listeners) reply(query *dns.Msg, size int) *dns.Msg {
	reply := l.answer(query)
	if options := query.IsEdns0(); options != nil {
		reply.SetEdns0(udpSize, options.Do())
	}
	reply.Truncate(size)
	return reply
}
