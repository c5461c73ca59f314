package ctl

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

func (s *session) refineSaveImage(c *requestCommand, request *proto.SaveImageRequest) {
	c.Use += " [FILE]"
	file := c.Flags().StringP("output", "o", "-", "write to `FILE` instead of standard output")
	c.rest = func(arguments []string) error {
		if len(arguments) > 0 && !c.Flags().Changed("output") {
			*file, arguments = arguments[0], arguments[1:]
		}
		return noneLeft(arguments)
	}
	c.perform = func(ctx context.Context) error {
		request.Reference = new(qualified(request.GetReference()))
		save := func(w io.Writer) error {
			return s.onHostOfImage(ctx, request.GetReference(), func(host *client.Client) error { return host.SaveImage(ctx, request, w) })
		}
		switch {
		case *file != "-":
			return s.done(writeWhole(*file, save))
		case isTerminal(s.stdout):
			return fault.Invalid.New("will not write an image to a terminal", "name a file, or redirect standard output")
		default:
			return save(s.stdout)
		}
	}
}

// writeWhole replaces a file only once fill has succeeded. It writes straight
// into what is no regular file, such as /dev/stdout.
func writeWhole(path string, fill func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(fill(file), file.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return atomicfile.WriteShared(path, 0o600, fill)
}

func (s *session) refinePushImage(c *requestCommand, request *proto.PushImageRequest) {
	c.perform = func(ctx context.Context) error {
		request.Reference = new(qualified(request.GetReference()))
		return s.onHostOfImage(ctx, request.GetReference(), func(host *client.Client) error {
			digest, err := host.PushImage(ctx, request, func(frame *proto.PushImageResponse) {
				if frame.GetCached() {
					s.notef("%s  already there", shortDigest(frame.GetLayer()))
				} else {
					s.notef("%s  pushed %s", shortDigest(frame.GetLayer()), formatSize(frame.GetSizeBytes()))
				}
			})
			if err != nil {
				return err
			}
			return s.printResponse(&proto.PushImageResponse{Digest: &digest})
		})
	}
}

// onHostOfImage calls use with the host that has the newest image of a reference.
// If none lists it so, the hosts are tried in turn, since it may be spelt otherwise.
func (s *session) onHostOfImage(ctx context.Context, reference string, use func(*client.Client) error) error {
	var hosts []*client.Client
	var newest int64
	if err := s.eachHost(ctx, func(name string, host *client.Client) error {
		if hosts = append(hosts, host); name == "" {
			return nil
		}
		images, err := host.ListImages(ctx)
		for _, image := range images {
			if image.GetReference() == strings.TrimSuffix(reference, ":latest") && image.GetPulledAt() > newest {
				newest, hosts[0], hosts[len(hosts)-1] = image.GetPulledAt(), host, hosts[0]
			}
		}
		return err
	}); err != nil {
		return err
	}
	err := fault.Unavailable.New("no host of the fleet is up", "see: wardenctl fleet status")
	for _, host := range hosts {
		if err = use(host); newest > 0 || !errors.Is(err, client.ErrNotFound) {
			break
		}
	}
	return err
}

// pruneImages prunes on every host.
func (s *session) pruneImages(ctx context.Context, request *proto.PruneImagesRequest) error {
	var removed []string
	var freed uint64
	var kept uint32
	err := s.eachHost(ctx, func(_ string, host *client.Client) error {
		response, err := host.PruneImages(ctx, request)
		removed, freed, kept = append(removed, response.GetRemoved()...), freed+response.GetFreedBytes(), kept+response.GetKeptCommits()
		return err
	})
	if s.json {
		return errors.Join(err, s.printResponse(&proto.PruneImagesResponse{Removed: removed, FreedBytes: &freed, KeptCommits: &kept}))
	}
	if err := errors.Join(err, s.printLines(removed)); err != nil {
		return err
	}
	s.notef("Freed %s.", formatSize(freed))
	if kept > 0 {
		s.notef("Unused commits kept: %d. They cannot be pulled again; --all removes them too.", kept)
	}
	return nil
}
