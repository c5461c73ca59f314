package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"syscall"

	"connectrpc.com/connect"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/gateway/envd"
)

func (v *visit) feed(ctx context.Context, c command, input *envd.Input) error {
	data := input.GetStdin()
	if _, typed := input.GetStream().(*envd.Input_Pty); typed && !c.Terminal {
		return fault.Invalid.Errorf("the command %d has no terminal", c.PID)
	} else if typed {
		data = input.GetPty()
	}
	_, err := v.host.Input(ctx, v.id, c.job).Write(data)
	if errors.Is(err, io.ErrClosedPipe) {
		return fault.WrongState.Errorf("the command %d takes no input: it was started without, or has closed it", c.PID)
	}
	return err
}

func sendInput(ctx context.Context, v *visit, request *envd.InputRequest) (*envd.Empty, error) {
	c, err := v.findCommand(request.GetProcess())
	if err != nil {
		return nil, err
	}
	return &envd.Empty{}, v.feed(ctx, c, request.GetInput())
}

func (r router) inputStream(procedure string) {
	handler := connect.NewClientStreamHandlerSimple(procedure, func(ctx context.Context, from *connect.ClientStream[envd.InputUpdate]) (*envd.Empty, error) {
		return &envd.Empty{}, r.rpcError(streamInput(ctx, visitOf(ctx), from))
	}, rpcOptions)
	r.mux.HandleFunc(procedure, func(w http.ResponseWriter, request *http.Request) {
		allowSlowBody(w)
		handler.ServeHTTP(w, request)
	})
}

func streamInput(ctx context.Context, v *visit, from *connect.ClientStream[envd.InputUpdate]) (err error) {
	var c command
	for err == nil && from.Receive() {
		switch kind := from.Msg().GetKind().(type) {
		case *envd.InputUpdate_Start:
			c, err = v.findCommand(kind.Start.GetProcess())
		case *envd.InputUpdate_Data_:
			if c.PID == 0 {
				return fault.Invalid.Errorf("the stream has data before it names a command")
			}
			err = v.feed(ctx, c, kind.Data.GetInput())
		}
	}
	return errors.Join(err, from.Err())
}

func closeInput(ctx context.Context, v *visit, request *envd.SelectRequest) (*envd.Empty, error) {
	c, err := v.findCommand(request.GetProcess())
	if err != nil {
		return nil, err
	}
	return &envd.Empty{}, v.host.Input(ctx, v.id, c.job).Close()
}

func resizeCommand(ctx context.Context, v *visit, request *envd.ResizeRequest) (*envd.Empty, error) {
	c, err := v.findCommand(request.GetProcess())
	if err != nil || request.Pty == nil {
		return &envd.Empty{}, err
	}
	size := terminalSize(request.GetPty())
	return &envd.Empty{}, v.host.Resize(ctx, v.id, c.job, size.GetRows(), size.GetColumns())
}

// signalCommand signals the whole group, since the command itself is only a shell.
func signalCommand(ctx context.Context, v *visit, request *envd.SignalRequest) (*envd.Empty, error) {
	signal := syscall.Signal(request.GetSignal())
	if signal != syscall.SIGTERM && signal != syscall.SIGKILL {
		return nil, fault.Invalid.Errorf("the signal must be SIGTERM or SIGKILL")
	}
	c, err := v.findCommand(request.GetProcess())
	if err != nil {
		return nil, err
	}
	return &envd.Empty{}, v.signal(ctx, c.job, signal)
}
