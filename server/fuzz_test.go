package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	protobuf "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

func TestMain(m *testing.M) { harness.Main(m) }

const subject = "c"

// FuzzDispatch feeds requests to a real server with a real container. No hook
// may panic, and each reply must be a frame that decodes. Run it with -parallel 1,
// since a network namespace takes one server.
func FuzzDispatch(f *testing.F) {
	handle := new(subject)
	for number := range int32(200) {
		if _, known := proto.Message_Type_name[number]; known || number%50 == 0 {
			f.Add(number, []byte{})
			f.Add(number, []byte("\x0a\x01c\x10\x01"))
		}
	}
	for _, req := range []proto.Payload{
		&proto.CreateRequest{
			Handle: new("d"), Network: new("10.254.0.9"), Labels: []*proto.Label{{Key: new("k")}},
			Limits: &proto.Limits{CpuCores: new(0.5), DiskBytes: new(uint64(1 << 20))}, Mappings: []*proto.PortMapping{{}},
		},
		&proto.RunRequest{Handle: handle, Script: new("true"), Rlimits: &proto.ResourceLimits{Nofile: new(uint64(9))}, LogTag: new("t")},
		&proto.ExecRequest{Handle: handle, Argv: []string{"true"}, Env: []string{"A=b"}, User: new("1:2"), Dir: new("/")},
		&proto.NetOutRequest{Handle: handle, Network: new("10.0.0.1-10.0.0.9"), PortRange: new("1:2"), Log: new(true)},
		&proto.LimitDiskRequest{Handle: handle, Byte: new(uint64(1 << 30)), Inode: new(uint64(1000))},
		&proto.LimitBandwidthRequest{Handle: handle, Rate: new(uint64(1000)), Burst: new(uint64(1000))},
		&proto.SetLabelsRequest{Handle: handle, Labels: []*proto.Label{{Key: new("k"), Value: new("v")}}, Remove: []string{"j"}},
		&proto.PutFilesRequest{Handle: handle, Path: new("x"), Data: make([]byte, 1024), End: new(true)},
		&proto.HelloRequest{Supported: []*proto.Feature{{Id: new(uint32(1)), Name: new("base")}}},
	} {
		t, _ := proto.TypeOf(req)
		payload, _ := protobuf.Marshal(req)
		f.Add(int32(t), payload)
	}

	// Only the process that runs the inputs starts a server.
	dir := harness.TempDir(f)
	var s *Server
	start := func(rootfs string) error {
		cfg, _, err := config.Load("")
		if err != nil {
			return err
		}
		cfg.Server.Socket, cfg.Server.Depot, cfg.Server.Rootfs = filepath.Join(dir, "socket"), filepath.Join(dir, "depot"), rootfs
		cfg.Server.GraceTime, cfg.Server.WarmContainers, cfg.HealthPort = nil, 0, 0
		s, err = Start(context.Background(), Options{Config: cfg, Log: slog.New(slog.DiscardHandler), InitPath: harness.Binary("warden-init")})
		return err
	}
	f.Cleanup(func() {
		if s != nil {
			destroyAll(s, func(string) bool { return true })
			s.Drain()
		}
	})

	f.Fuzz(func(t *testing.T, number int32, payload []byte) {
		if s == nil {
			if err := start(harness.Busybox(t)); err != nil {
				t.Fatal(err)
			}
		}
		if _, exists := s.registry.find(subject); !exists {
			if err := exchangeWith(t, s, envelope(t, &proto.CreateRequest{Handle: handle})); err != nil {
				t.Fatal(err)
			}
		}
		message := &proto.Message{Type: proto.Message_Type(number).Enum(), Payload: payload}
		if req, err := message.Request(); err == nil {
			tame(req.ProtoReflect(), dir)
			message = envelope(t, req)
		}
		failure := exchangeWith(t, s, message)
		ended := failure == nil && (number == int32(proto.Message_Stop) || number == int32(proto.Message_Pause))
		if errors.Is(failure, fault.WrongState) {
			ended = true
		}
		destroyAll(s, func(handle string) bool { return handle != subject || ended })
	})
}

// tame keeps a fuzzed request from running anything, or reaching the host's files.
func tame(m protoreflect.Message, dir string) {
	for field, value := range m.Range {
		switch name := string(field.Name()); {
		case name == "script":
			m.Set(field, protoreflect.ValueOfString("true"))
		case name == "argv":
			value.List().Set(0, protoreflect.ValueOfString("true"))
		case strings.HasSuffix(name, "path") || name == "rootfs" || name == "reference":
			m.Set(field, protoreflect.ValueOfString(filepath.Join(dir, "files", filepath.Clean("/"+value.String()))))
		case name == "bind_mounts":
			for i := range value.List().Len() {
				tame(value.List().Get(i).Message(), dir)
			}
		}
	}
}

func envelope(t *testing.T, req proto.Payload) *proto.Message {
	number, _ := proto.TypeOf(req)
	payload, err := protobuf.Marshal(req)
	if err != nil {
		t.Fatal(err)
	}
	return &proto.Message{Type: &number, Payload: payload}
}

func destroyAll(s *Server, doomed func(handle string) bool) {
	for _, handle := range s.Handles() {
		if c := newConnection(s, &recorder{}); doomed(handle) && s.registry.connect(c) == nil {
			_, _ = s.route(&request{connection: c}, requests.Of(proto.Message_Destroy), &proto.DestroyRequest{Handle: &handle}, nil)
			s.registry.disconnect(c)
		}
	}
}

// exchangeWith serves one request to a client that then has no more to say.
func exchangeWith(t *testing.T, s *Server, message *proto.Message) error {
	wire := &recorder{}
	c := newConnection(s, wire)
	_ = s.registry.connect(c) // The few connections of a run are below the limit.
	defer s.registry.disconnect(c)
	defer c.account.close()
	c.input.buffer.finish(io.EOF)
	if message.GetType() == proto.Message_Events {
		c.cancel()
	}
	defer time.AfterFunc(2*time.Second, c.cancel).Stop()

	x := &request{connection: c}
	res, failure := s.handle(x, message)
	if p, panicked := errors.AsType[*dispatch.Panic](failure); panicked {
		t.Fatalf("%s\n%s", p.Value, p.Stack)
	}
	if failure != nil {
		res, x.appended = x.errorResponse(failure), nil
	}
	if err := c.writeWith(res, x.appended); err != nil {
		t.Fatal(err)
	}
	x.finish(true)
	for frames := proto.NewReader(&wire.sent, 1<<30); ; {
		reply, err := frames.Read()
		if errors.Is(err, io.EOF) {
			return failure
		}
		if err == nil {
			_, err = reply.Response()
		}
		if err != nil || reply.GetType() != message.GetType() && failure == nil {
			t.Fatalf("%s was answered by %s: %v", message.GetType(), reply.GetType(), err)
		}
	}
}

// A recorder is a connection that has nothing to read and keeps what is written.
type recorder struct {
	net.Conn
	sent bytes.Buffer
}

func (*recorder) Read([]byte) (int, error)      { return 0, io.EOF }
func (r *recorder) Write(b []byte) (int, error) { return r.sent.Write(b) }
func (*recorder) Close() error                  { return os.ErrClosed }
