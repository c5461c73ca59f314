package ctl

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/archive"
	"github.com/warden/warden/proto"
)

func (s *session) cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SRC HANDLE:DST | HANDLE:SRC DST",
		Short: "Copy files between this machine and a container",
		Long: `Copy files between this machine and a container, over the connection.

As with rsync, a trailing / on SRC copies a directory's contents. A relative path
in a container starts at the user's home. A local - is a tar stream on standard
input or output. Begin a local path with ./ if it has a colon.`,
		Example:           examples("cp ./site web:", "cp web:logs/ ./logs", "cp --privileged hosts web:/etc/hosts"),
		GroupID:           groupFiles,
		ValidArgsFunction: s.completeCopy,
	}
	privileged := cmd.Flags().Bool("privileged", false, flagHelp["privileged"])
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 2 {
			return usageError(cmd, errors.New("cp needs a source and a destination"))
		}
		from, src, out := cutHandle(args[0])
		to, dst, in := cutHandle(args[1])
		switch {
		case in == out:
			return usageError(cmd, errors.New("exactly one of the paths must be HANDLE:PATH"))
		case in:
			return s.upload(cmd.Context(), src, &proto.PutFilesRequest{Handle: &to, Path: &dst, Privileged: privileged})
		default:
			return s.download(cmd.Context(), &proto.GetFilesRequest{Handle: &from, Path: &src, Privileged: privileged}, dst)
		}
	}
	return cmd
}

// cutHandle splits HANDLE:PATH, or returns a local path as it is.
func cutHandle(argument string) (handle, path string, inContainer bool) {
	handle, path, inContainer = strings.Cut(argument, ":")
	if !inContainer || handle == "" || strings.HasPrefix(handle, "/") || strings.HasPrefix(handle, "./") || strings.HasPrefix(handle, "../") {
		return "", argument, false
	}
	if path == "" {
		path = "./"
	}
	return handle, path, true
}

func (s *session) upload(ctx context.Context, src string, request *proto.PutFilesRequest) error {
	if src == "-" {
		return s.putFiles(ctx, request)
	}
	host, err := s.host(ctx, request.GetHandle())
	if err != nil {
		return err
	}
	return s.done(archive.Pipe(
		func(w io.Writer) error { return archive.Pack(w, src) },
		func(r io.Reader) error { return host.PutFiles(ctx, request, r) }))
}

func (s *session) download(ctx context.Context, request *proto.GetFilesRequest, dst string) error {
	if dst == "-" {
		return s.getFiles(ctx, request)
	}
	host, err := s.host(ctx, request.GetHandle())
	if err != nil {
		return err
	}
	return s.done(archive.Pipe(
		func(w io.Writer) error { return host.GetFiles(ctx, request, w) },
		func(r io.Reader) error { return archive.Unpack(r, dst, archive.Options{}) }))
}

func (s *session) putFiles(ctx context.Context, request *proto.PutFilesRequest) error {
	request.Path = new(cmp.Or(request.GetPath(), "./"))
	return s.sendingInput(ctx, request.GetHandle(), func(host *client.Client, tar io.Reader) error {
		return host.PutFiles(ctx, request, tar)
	})
}

func (s *session) getFiles(ctx context.Context, request *proto.GetFilesRequest) error {
	if isTerminal(s.stdout) {
		return fault.New("will not write a tar stream to a terminal", "redirect standard output to a file or a pipe")
	}
	host, err := s.host(ctx, request.GetHandle())
	if err != nil {
		return err
	}
	return host.GetFiles(ctx, request, s.stdout)
}

// done ends a command that has nothing to say, which in JSON is {}.
func (s *session) done(err error) error {
	if err != nil || !s.json {
		return err
	}
	return s.printJSON(struct{}{})
}
