package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"connectrpc.com/connect"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/inittool"
)

// errNoSandbox matches the server's own refusal too. Another customer's sandbox
// gets the same answer as one that never was.
var errNoSandbox = client.ErrUnknownHandle

// The errors that the SDKs tell apart, and that no kind of fault stands for.
type (
	unauthorized struct{ error }
	// notRunning is about a sandbox that is gone or paused, or a port where nothing listens.
	notRunning struct{ error }
	tooFast    struct{ error }
	noRoom     struct{ error }
	// logged is a failure of the host, restated for the customer.
	logged struct{ error }
)

func unsupported(what string) error {
	return fault.Unsupported.Errorf("this gateway does not support %s", what)
}

// A refusal is an error as the SDKs are told it. They choose their error's class
// by the status or the code.
type refusal struct {
	status  int
	code    connect.Code
	message string
}

var refusalOfKind = map[fault.Kind]refusal{
	fault.NotFound:      {status: http.StatusNotFound, code: connect.CodeNotFound},
	fault.AlreadyExists: {status: http.StatusConflict, code: connect.CodeAlreadyExists},
	fault.Invalid:       {status: http.StatusBadRequest, code: connect.CodeInvalidArgument},
	fault.WrongState:    {status: http.StatusConflict, code: connect.CodeFailedPrecondition},
	fault.Exhausted:     {status: http.StatusTooManyRequests, code: connect.CodeResourceExhausted},
	fault.Unsupported:   {status: http.StatusNotImplemented, code: connect.CodeUnimplemented},
	fault.Denied:        {status: http.StatusForbidden, code: connect.CodePermissionDenied},
}

var kindOfErrno = map[syscall.Errno]fault.Kind{
	syscall.ENOENT: fault.NotFound, syscall.EEXIST: fault.AlreadyExists,
	syscall.EACCES: fault.Denied, syscall.EPERM: fault.Denied, syscall.EROFS: fault.Denied,
}

func is[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}

// refuse translates an error. The text of a failure of the host stays in the log.
func (g *Gateway) refuse(err error) refusal {
	kind := fault.ClassOf(err).Kind
	if failure, ok := errors.AsType[*inittool.Failure](err); ok {
		if failure.Errno == syscall.ENOSPC || failure.Errno == syscall.EDQUOT {
			return refusal{http.StatusInsufficientStorage, connect.CodeResourceExhausted, err.Error()}
		}
		if kind = kindOfErrno[failure.Errno]; kind == "" {
			kind = fault.Invalid
		}
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refusal{http.StatusRequestEntityTooLarge, connect.CodeInvalidArgument, fmt.Sprintf("the request is over the limit of %d bytes", tooLarge.Limit)}
	}
	known, isKnown := refusalOfKind[kind]
	switch {
	case is[unauthorized](err):
		return refusal{http.StatusUnauthorized, connect.CodeUnauthenticated, err.Error()}
	case is[notRunning](err):
		return refusal{http.StatusBadGateway, connect.CodeUnavailable, err.Error()}
	case is[tooFast](err):
		return refusal{http.StatusTooManyRequests, connect.CodeResourceExhausted, err.Error()}
	case is[noRoom](err):
		return refusal{http.StatusServiceUnavailable, connect.CodeUnavailable, err.Error()}
	case is[logged](err):
		return refusal{http.StatusInternalServerError, connect.CodeInternal, err.Error()}
	case errors.Is(err, errNoSandbox):
		return refusal{http.StatusNotFound, connect.CodeNotFound, "there is no such sandbox"}
	case errors.Is(err, context.Canceled):
		return refusal{http.StatusServiceUnavailable, connect.CodeCanceled, "the request was cancelled"}
	case isKnown:
		return refusal{known.status, known.code, err.Error()}
	case errors.Is(err, context.DeadlineExceeded):
		return refusal{http.StatusGatewayTimeout, connect.CodeDeadlineExceeded, "the time ran out"}
	}
	g.Log.Error("a request failed", "error", err)
	if kind == fault.Unavailable {
		return refusal{http.StatusServiceUnavailable, connect.CodeUnavailable, "the sandbox's host does not answer"}
	}
	return refusal{http.StatusInternalServerError, connect.CodeInternal, "an internal error, which the gateway has logged"}
}

// operatorsMatter restates a refusal that only the operator can cure. Its text may
// tell of the host, or of what all customers use together.
func (g *Gateway) operatorsMatter(doing string, c *call, err error) error {
	if errors.Is(err, errNoSandbox) || errors.Is(err, client.ErrUnavailable) {
		return err
	}
	g.Log.Error("failed to "+doing, "customer", c.customer.name, "error", fault.Line(err))
	if errors.Is(err, client.ErrExhausted) {
		return noRoom{fmt.Errorf("the gateway's hosts have no room to %s", doing)}
	}
	return logged{fmt.Errorf("failed to %s: the gateway's log tells its operator why", doing)}
}

// An errorBody is the JSON of an error.
type errorBody struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (r refusal) body() *errorBody { return &errorBody{r.status, r.message} }

func (r refusal) rpc() error {
	return connect.NewError(r.code, errors.New(strings.ToValidUTF8(r.message, "\uFFFD")))
}

// writeError answers in the protocol that the request speaks.
func (g *Gateway) writeError(w http.ResponseWriter, r *http.Request, err error) {
	if is[tooFast](err) {
		w.Header().Set("Retry-After", "1")
	}
	refused := g.refuse(err)
	if strings.HasPrefix(r.URL.Path, processService) || strings.HasPrefix(r.URL.Path, filesystemService) {
		_ = connect.NewErrorWriter().Write(w, r, refused.rpc()) // The client has gone.
		return
	}
	writeJSON(w, refused.status, refused.body())
}

// fromInside restates an error for the API inside a sandbox, where "not found"
// is about a file or a process.
func fromInside(err error) error {
	switch {
	case errors.Is(err, errNoSandbox):
		return notRunning{errors.New("the sandbox is not running: it was killed, or its timeout passed")}
	case errors.Is(err, client.ErrWrongState) && errors.Is(err, client.ErrAboutContainer):
		return errPaused
	}
	return err
}

var errPaused = notRunning{errors.New("the sandbox is paused: connect to it first")}
