// Package mcp gives an AI agent sandboxes through the Model Context Protocol. It is
// a client of the server, and the agent can ask for nothing that Options do not fix.
package mcp

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/version"
	"github.com/warden/warden/proto"
)

// A Backend is a server or a fleet.
type Backend interface {
	Do(context.Context, proto.Payload) (proto.Payload, error)
	Host(ctx context.Context, handle string) (*client.Client, error)
}

// Options are what the person who starts the agent decides.
type Options struct {
	Backend Backend
	// Template is the request for every sandbox.
	Template *proto.CreateRequest
	// User runs the commands and the file operations.
	User         string
	MaxSandboxes int
	MaxTimeout   time.Duration
	// MaxOutput bounds, in bytes, a file, a listing and each stream in one result.
	MaxOutput int
	// Relay joins a connection to a port of a container, until either ends.
	Relay func(ctx context.Context, host *client.Client, handle string, port uint16, near *net.TCPConn) error
}

// Serve answers one agent until its input or ctx ends, and then destroys its sandboxes.
func Serve(ctx context.Context, o Options, in io.Reader, out io.Writer) error {
	// Calls under way must end with the input, or they would hold up the exit.
	calls, hangUp := context.WithCancel(ctx)
	defer hangUp()
	s := &session{Options: o, ctx: calls, sandboxes: map[string]*sandbox{}}
	server := sdk.NewServer(&sdk.Implementation{Name: "warden", Version: version.String()}, &sdk.ServerOptions{
		Instructions: "Sandboxes are Linux containers. Create one, then run commands and edit files in it. All are destroyed when this session ends.",
	})
	s.addTools(server)
	err := server.Run(ctx, &sdk.IOTransport{Reader: &input{in, hangUp}, Writer: output{out}, MaxLineLength: 2 * maxWrite})
	if calls.Err() != nil {
		err = nil // Both are the usual ways to end.
	}
	hangUp()
	return errors.Join(err, s.destroyAll())
}

func (s *session) addTools(server *sdk.Server) {
	reads, adds := &sdk.ToolAnnotations{ReadOnlyHint: true}, &sdk.ToolAnnotations{DestructiveHint: new(false)}
	addTool(s, server, "create_sandbox", adds, s.create, "Create an empty sandbox and return its name.")
	addTool(s, server, "run_command", nil, s.run, "Run a shell command to its end. Long output keeps its start and its end. "+
		"To leave a server running, redirect its output to a file and end the command with &.")
	addTool(s, server, "read_file", reads, s.read, "Read a file, or as much of it as fits in one result.")
	addTool(s, server, "write_file", nil, s.write, "Replace the content of a file, making it and its directories if need be.")
	addTool(s, server, "list_files", reads, s.list, "List a directory.")
	addTool(s, server, "expose_port", adds, s.expose, "Let the user reach a TCP port of the sandbox, at an address on their own machine.")
	addTool(s, server, "clone_sandbox", adds, s.clone, "Create an independent sandbox with the files of another. Running processes are not copied.")
	addTool(s, server, "destroy_sandbox", nil, s.destroy, "Destroy a sandbox with all its files and processes.")
}

func addTool[In, Out any](s *session, server *sdk.Server, name string, hints *sdk.ToolAnnotations, do func(context.Context, In) (Out, error), description string) {
	tool := &sdk.Tool{Name: name, Description: description, Annotations: hints}
	sdk.AddTool(server, tool, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.ctx, cancel)()
		out, err := do(ctx, in)
		if err != nil {
			err = errors.New(fault.Line(err)) // The agent needs the advice too.
		}
		return nil, out, err
	})
}

type input struct {
	io.Reader
	ended func()
}

func (in *input) Read(b []byte) (int, error) {
	n, err := in.Reader.Read(b)
	if err != nil {
		in.ended()
	}
	return n, err
}

func (*input) Close() error { return nil }

type output struct{ io.Writer }

func (output) Close() error { return nil }
