package gateway

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/gateway/envd"
	"github.com/warden/warden/internal/job/inittool"
)

// errNoPath keeps an empty variable from meaning the home directory.
var errNoPath = fault.Invalid.Errorf("the request has no path")

// text makes a file's name fit for a message, which holds only Unicode.
func text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

func entryToWire(e *inittool.Entry) *envd.Entry {
	wire := &envd.Entry{
		Name: text(path.Base(e.Path)), Path: text(e.Path), Type: envd.FileType_FILE_TYPE_FILE, Size: e.Size,
		Mode: uint32(e.Mode.Perm()), Permissions: e.Mode.String(), Owner: text(e.Owner), Group: text(e.Group),
		ModifiedTime: timestamppb.New(time.Unix(0, e.Modified)), Metadata: metadataOf(e),
	}
	if e.Mode.IsDir() {
		wire.Type = envd.FileType_FILE_TYPE_DIRECTORY
	} else if e.Mode.Type() == fs.ModeSymlink {
		wire.Type = envd.FileType_FILE_TYPE_SYMLINK
	}
	if e.Target != "" {
		wire.SymlinkTarget = new(text(e.Target))
	}
	return wire
}

func metadataOf(e *inittool.Entry) map[string]string {
	metadata := map[string]string{}
	for _, pair := range e.Metadata {
		key, value, _ := strings.Cut(text(pair), "=")
		metadata[key] = value
	}
	return metadata
}

func (g *Gateway) entryTool(ctx context.Context, v *visit, args ...string) (*envd.EntryResponse, error) {
	entry, err := only(g.runTool(ctx, v.sandbox, v.user, args...))
	if err != nil {
		return nil, err
	}
	return &envd.EntryResponse{Entry: entryToWire(entry)}, nil
}

func (g *Gateway) stat(ctx context.Context, v *visit, request *envd.PathRequest) (*envd.EntryResponse, error) {
	response, err := g.entryTool(ctx, v, inittool.Stat, request.GetPath())
	if failure, ok := errors.AsType[*inittool.Failure](err); ok && failure.Errno == syscall.ENOTDIR {
		failure.Errno = syscall.ENOENT // Nothing exists beneath a file.
	}
	return response, err
}

func (g *Gateway) makeDir(ctx context.Context, v *visit, request *envd.PathRequest) (*envd.EntryResponse, error) {
	return g.entryTool(ctx, v, inittool.MakeDir, request.GetPath())
}

func (g *Gateway) move(ctx context.Context, v *visit, request *envd.MoveRequest) (*envd.EntryResponse, error) {
	if request.GetSource() == "" || request.GetDestination() == "" {
		return nil, errNoPath
	}
	return g.entryTool(ctx, v, inittool.Move, request.GetSource(), request.GetDestination())
}

func (g *Gateway) remove(ctx context.Context, v *visit, request *envd.PathRequest) (*envd.Empty, error) {
	if request.GetPath() == "" {
		return nil, errNoPath
	}
	_, err := g.runTool(ctx, v.sandbox, v.user, inittool.Remove, request.GetPath())
	return &envd.Empty{}, err
}

func (g *Gateway) listDir(ctx context.Context, v *visit, request *envd.ListDirRequest) (*envd.ListDirResponse, error) {
	entries, err := g.runTool(ctx, v.sandbox, v.user, inittool.List, request.GetPath(), fmt.Sprint(request.GetDepth()))
	response := &envd.ListDirResponse{}
	for _, entry := range entries {
		response.Entries = append(response.Entries, entryToWire(entry))
	}
	return response, err
}
