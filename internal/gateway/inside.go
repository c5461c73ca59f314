package gateway

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"

	"connectrpc.com/connect"

	"github.com/warden/warden/internal/fault"
)

const (
	processService    = "/process.Process/"
	filesystemService = "/filesystem.Filesystem/"

	maxMessage = 4 << 20
)

// A visit is a request to the API inside a sandbox that runs.
type visit struct {
	*sandbox
	entry *indexEntry
	// user is who the request acts as.
	user string
}

type visitKey struct{}

// visitOf returns what serveInside has established. Connect's handlers have no
// other way to be given it.
func visitOf(ctx context.Context) *visit { return ctx.Value(visitKey{}).(*visit) }

func (g *Gateway) insideRoutes() http.Handler {
	r := router{g, http.NewServeMux()}
	r.plain("GET /health", func(w http.ResponseWriter, _ *http.Request, _ *visit) error {
		w.WriteHeader(http.StatusNoContent)
		return nil
	})
	r.plain("GET /files", g.download)
	r.plain("POST /files", g.upload)
	r.plain("/", func(_ http.ResponseWriter, r *http.Request, _ *visit) error {
		return fault.Unsupported.Errorf("this gateway does not support %s %.100q in a sandbox", r.Method, r.URL.Path)
	})

	streaming(r, processService+"Start", g.startCommand)
	streaming(r, processService+"Connect", g.connectCommand)
	unary(r, processService+"List", listCommands)
	unary(r, processService+"Update", resizeCommand)
	unary(r, processService+"SendInput", sendInput)
	unary(r, processService+"SendSignal", signalCommand)
	unary(r, processService+"CloseStdin", closeInput)
	r.inputStream(processService + "StreamInput")

	unary(r, filesystemService+"Stat", g.stat)
	unary(r, filesystemService+"MakeDir", g.makeDir)
	unary(r, filesystemService+"Move", g.move)
	unary(r, filesystemService+"ListDir", g.listDir)
	unary(r, filesystemService+"Remove", g.remove)
	streaming(r, filesystemService+"WatchDir", g.watchDir)
	unary(r, filesystemService+"CreateWatcher", g.createWatcher)
	unary(r, filesystemService+"GetWatcherEvents", g.pollWatcher)
	unary(r, filesystemService+"RemoveWatcher", g.removeWatcher)
	return r.mux
}

func (g *Gateway) serveInside(w http.ResponseWriter, r *http.Request, id string) {
	if err := g.enter(w, r, id); err != nil {
		g.writeError(w, r, fromInside(err))
	}
}

func (g *Gateway) enter(w http.ResponseWriter, r *http.Request, id string) (err error) {
	if id == "" {
		if id, err = g.findSigner(r); err != nil {
			return err
		}
	}
	e, customer, err := g.reachable(id)
	if err != nil {
		return err
	}
	user, err := authorize(r, e.accessToken)
	if err != nil {
		return err
	}
	if err := customer.api.admit(); err != nil {
		return err
	}
	defer customer.api.leave()
	s, err := g.loadRunning(r.Context(), e)
	if err != nil {
		return err
	}
	g.inside.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitKey{}, &visit{s, e, cmp.Or(user, defaultUser)})))
	return nil
}

// reachable finds a sandbox whose customer is still in the keys file.
func (g *Gateway) reachable(id string) (*indexEntry, *customer, error) {
	if e := g.index.get(id); e != nil {
		if c := g.customers.named(e.customer); c != nil {
			return e, c, nil
		}
	}
	return nil, nil, errNoSandbox
}

// authorize checks a request's token or signature, and returns the user that it names.
func authorize(r *http.Request, token string) (user string, err error) {
	if sameSecret(token, r.Header.Get("X-Access-Token")) {
		user, _, _ = r.BasicAuth()
		return cmp.Or(r.URL.Query().Get("username"), user), nil
	}
	if r.URL.EscapedPath() != "/files" || !r.URL.Query().Has("signature") {
		return "", unauthorized{errors.New("the header X-Access-Token does not hold the sandbox's token")}
	}
	u, err := parseSignedURL(r)
	if err == nil && !u.signedWith(token) {
		err = errBadSignature
	}
	return u.user, err
}

// A router adapts handlers that take a visit and return a fault.
type router struct {
	g   *Gateway
	mux *http.ServeMux
}

// Compressing a command's output would cost more time than it saves.
var rpcOptions = connect.WithHandlerOptions(connect.WithReadMaxBytes(maxMessage), connect.WithCompressMinBytes(math.MaxInt))

func (r router) rpcError(err error) error {
	if err == nil || is[*connect.Error](err) {
		return err
	}
	return r.g.refuse(fromInside(err)).rpc()
}

func (r router) plain(pattern string, serve func(http.ResponseWriter, *http.Request, *visit) error) {
	r.mux.HandleFunc(pattern, func(w http.ResponseWriter, request *http.Request) {
		if err := serve(w, request, visitOf(request.Context())); err != nil {
			r.g.writeError(w, request, fromInside(err))
		}
	})
}

func unary[Req, Res any](r router, procedure string, serve func(context.Context, *visit, *Req) (*Res, error)) {
	r.mux.Handle(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, request *Req) (*Res, error) {
		response, err := serve(ctx, visitOf(ctx), request)
		return response, r.rpcError(err)
	}, rpcOptions))
}

func streaming[Req, Res any](r router, procedure string, serve func(context.Context, *visit, *Req, *stream[Res]) error) {
	r.mux.Handle(procedure, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, request *Req, to *connect.ServerStream[Res]) error {
		s := &stream[Res]{to: to}
		defer s.close()
		return r.rpcError(serve(ctx, visitOf(ctx), request, s))
	}, rpcOptions))
}
