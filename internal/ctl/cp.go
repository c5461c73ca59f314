package ctl

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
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

SRC goes into DST if that is a directory, and otherwise becomes DST. A trailing /
on SRC copies a directory's contents. Modes and times are kept. A relative path
in a container starts at the user's home. A local - is a tar stream on standard
input or output. Begin a local path with ./ if it has a colon.`,
		Example: examples("cp ./site web:", "cp web:logs/ ./logs", "cp --privileged hosts web:/etc/hosts",
			"cp --owner postgres ./data db:/var/lib/postgresql"),
		GroupID:           groupFiles,
		ValidArgsFunction: s.completeCopy,
	}
	var o copyOptions
	cmd.Flags().BoolVar(&o.privileged, "privileged", false, flagHelp["privileged"])
	cmd.Flags().BoolVarP(&o.archive, "archive", "a", false, "also keep owners and hard links; writes in a container as its root")
	cmd.Flags().StringVar(&o.owner, "owner", "", "give the files to `USER` or USER:GROUP of the receiving side; writes in a container as its root")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 2 {
			return usageError(cmd, errors.New("cp needs a source and a destination"))
		}
		from, src, out := cutHandle(args[0])
		to, dst, in := cutHandle(args[1])
		switch {
		case in == out:
			return usageError(cmd, errors.New("exactly one of the paths must be HANDLE:PATH"))
		case src == "" || dst == "":
			return usageError(cmd, errors.New("the local path is empty"))
		case in:
			return s.upload(cmd.Context(), src, to, dst, o)
		case dst == "-" && o.owner != "":
			return usageError(cmd, errors.New("--owner does not apply to a tar stream on standard output"))
		default:
			return s.download(cmd.Context(), from, src, dst, o)
		}
	}
	return cmd
}

type copyOptions struct {
	privileged, archive bool
	owner               string
}

// ifSet leaves a field out unless it says something, so that a plain copy also
// works with a server that lacks the field's feature.
func ifSet[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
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

func (s *session) upload(ctx context.Context, src, handle, dst string, o copyOptions) error {
	request := &proto.PutFilesRequest{Handle: &handle, Path: &dst, Privileged: &o.privileged, Archive: ifSet(o.archive), Owner: ifSet(o.owner)}
	if src == "-" {
		return s.putFiles(ctx, request)
	}
	host, err := s.host(ctx, handle)
	if err != nil {
		return err
	}
	return s.done(archive.Pipe(
		func(w io.Writer) error {
			return archive.PackWith(w, src, archive.PackOptions{Archive: o.archive, Rename: true})
		},
		func(r io.Reader) error { return host.PutFiles(ctx, request, r) }))
}

func (s *session) download(ctx context.Context, handle, src, dst string, o copyOptions) error {
	request := &proto.GetFilesRequest{Handle: &handle, Path: &src, Privileged: &o.privileged, Archive: ifSet(o.archive)}
	if dst == "-" {
		return s.getFiles(ctx, request)
	}
	owner, err := archive.LookupOwner(o.owner)
	if err != nil {
		return err
	}
	options := archive.Options{Rename: true, Owner: owner, KeepOwners: o.archive && os.Geteuid() == 0}
	if o.archive && owner == nil && !options.KeepOwners {
		s.notef("only root can keep owners, so the files will be yours")
	}
	host, err := s.host(ctx, handle)
	if err != nil {
		return err
	}
	return s.done(archive.Pipe(
		func(w io.Writer) error { return host.GetFiles(ctx, request, w) },
		func(r io.Reader) error { return archive.UnpackContext(ctx, r, dst, options) }))
}

func (s *session) putFiles(ctx context.Context, request *proto.PutFilesRequest) error {
	request.Path = new(cmp.Or(request.GetPath(), "./"))
	return s.sendingInput(ctx, request.GetHandle(), func(host *client.Client, tar io.Reader) error {
		return host.PutFiles(ctx, request, tar)
	})
}

func (s *session) getFiles(ctx context.Context, request *proto.GetFilesRequest) error {
	if isTerminal(s.stdout) {
		return fault.Invalid.New("will not write a tar stream to a terminal", "redirect standard output to a file or a pipe")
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
