package ctl

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

// refine adapts the commands that do more than send a request and print its response.
func (s *session) refine(c *requestCommand) {
	shortenExpiryFlags(c.Flags())
	switch request := c.request.(type) {
	case *proto.CreateRequest:
		s.refineCreate(c, request)
	case *proto.LaunchRequest:
		s.refineLaunch(c, request)
	case *proto.StopRequest:
		c.send = s.stop
	case *proto.ListRequest:
		c.labelArguments(&request.Labels, filterHelp, false)
	case *proto.BulkInfoRequest:
		c.labelArguments(&request.Labels, filterHelp, false)
	case *proto.SetLabelsRequest:
		c.Use += " [KEY=VALUE...]"
		c.labelArguments(&request.Labels, labelHelp, true)
	case *proto.NetInRequest:
		refineNetIn(c, request)
	case *proto.ExecRequest:
		s.refineExec(c, request)
	case *proto.AttachRequest:
		s.refineAttach(c, request)
	case *proto.LogsRequest:
		s.refineLogs(c, request)
	case *proto.RunRequest:
		c.rest = oneScript
		c.perform = performing(s.run, request)
	case *proto.SpawnRequest:
		c.rest = oneScript
	case *proto.StreamRequest:
		c.perform = performing(s.stream, request)
	case *proto.InputRequest:
		c.perform = performing(s.input, request)
	case *proto.PutFilesRequest:
		c.perform = performing(s.putFiles, request)
	case *proto.GetFilesRequest:
		c.perform = performing(s.getFiles, request)
	case *proto.DialRequest:
		c.perform = performing(s.dial, request)
	case *proto.EventsRequest:
		c.perform = performing(s.events, request)
	case *proto.PullImageRequest:
		c.perform = performing(s.pullImage, request)
	case *proto.RemoveImageRequest:
		c.perform = performing(s.removeImage, request)
	case *proto.SaveImageRequest:
		s.refineSaveImage(c, request)
	case *proto.PushImageRequest:
		s.refinePushImage(c, request)
	case *proto.PruneImagesRequest:
		c.perform = performing(s.pruneImages, request)
	case *proto.CommitRequest:
		s.refineCommit(c, request)
	case *proto.CloneRequest:
		s.refineClone(c, request)
	case *proto.ListImagesRequest:
		c.perform = s.listImages
	case *proto.CreateVolumeRequest:
		s.refineCreateVolume(c, request)
	case *proto.RemoveVolumeRequest:
		s.refineRemoveVolume(c, request)
	case *proto.ListVolumesRequest:
		c.perform = s.listVolumes
	case *proto.WriteAppFileRequest:
		c.perform = performing(s.writeAppFile, request)
	case *proto.ReadAppFileRequest:
		c.perform = performing(s.readAppFile, request)
	case *proto.LockAppRequest:
		c.perform = performing(s.holdAppLock, request)
	case *proto.FeaturesRequest:
		c.perform = s.features
	case *proto.HelloRequest:
		c.perform = s.hello
	}
}

func performing[R proto.Payload](perform func(context.Context, R) error, request R) func(context.Context) error {
	return func(ctx context.Context) error { return perform(ctx, request) }
}

// oneScript refuses to join words into a script, which would lose their quoting.
func oneScript(arguments []string) error {
	if len(arguments) > 0 {
		return errors.New("the script is one argument: quote it, or use exec")
	}
	return nil
}

func (s *session) hello(ctx context.Context) error {
	return s.eachHost(ctx, func(_ string, host *client.Client) error {
		response, err := host.Hello(ctx)
		if err != nil {
			return err
		}
		return s.printResponse(response)
	})
}

// anchorPaths makes a request's relative host paths start where wardenctl runs,
// not where the server does. A fleet's hosts have no such place.
func (s *session) anchorPaths(request proto.Payload) error {
	if s.fleetURL != "" {
		return nil
	}
	switch r := request.(type) {
	case *proto.CreateRequest:
		err := anchorRootfs(r.Rootfs)
		for _, mount := range r.BindMounts {
			err = errors.Join(err, anchor(mount.SrcPath, ""))
		}
		return err
	case *proto.LaunchRequest:
		return s.anchorPaths(r.Create)
	case *proto.CopyInRequest:
		return anchor(r.SrcPath, "")
	case *proto.CopyOutRequest:
		return anchor(r.DstPath, "")
	case *proto.PullImageRequest:
		return anchorImage(r.Reference)
	case *proto.RemoveImageRequest:
		return anchorImage(r.Reference)
	case *proto.SaveImageRequest:
		return anchorImage(r.Reference)
	case *proto.PushImageRequest:
		return anchorImage(r.Reference)
	}
	return nil
}

func anchorRootfs(rootfs *string) error {
	if rootfs != nil && feature.IsImage(*rootfs) {
		return anchorImage(rootfs)
	}
	return anchor(rootfs, "")
}

func anchorImage(reference *string) error {
	return errors.Join(anchor(reference, "oci:"), anchor(reference, "docker-archive:"))
}

// anchor makes the path after scheme absolute. It does not clean it, since a
// trailing "/" or "/." has a meaning in a copy.
func anchor(text *string, scheme string) error {
	if text == nil {
		return nil
	}
	path, ok := strings.CutPrefix(*text, scheme)
	if !ok || path == "" || filepath.IsAbs(path) {
		return nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	*text = scheme + strings.TrimSuffix(dir, "/") + "/" + strings.TrimPrefix(path, "./")
	return nil
}
