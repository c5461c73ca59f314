package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

func (s *session) imageCommand(args []string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "image",
		Short:   "Pull, list, save, push and remove OCI images",
		Example: examples("image pull debian:12", "create --image debian:12"),
		GroupID: groupFiles,
	}
	list, remove := s.commandFor(proto.Message_ListImages, "list", args), s.commandFor(proto.Message_RemoveImage, "remove", args)
	list.Aliases, remove.Aliases = []string{"ls"}, []string{"rm"}
	cmd.AddCommand(s.commandFor(proto.Message_PullImage, "pull", args), list, remove,
		s.commandFor(proto.Message_SaveImage, "save", args), s.commandFor(proto.Message_PushImage, "push", args),
		s.commandFor(proto.Message_PruneImages, "prune", args))
	return cmd
}

// qualified reads a bare name, such as debian:12, as Docker does.
func qualified(reference string) string {
	if feature.IsImage(reference) || strings.HasPrefix(reference, "sha256:") {
		return reference
	}
	return "docker://" + reference
}

// pullImage pulls on every host.
func (s *session) pullImage(ctx context.Context, request *proto.PullImageRequest) error {
	return s.eachHost(ctx, func(name string, host *client.Client) error {
		if name != "" {
			s.notef("Host %s:", name)
		}
		progress := &pullProgress{session: s, live: isTerminal(s.stderr), finished: map[string]bool{}}
		image, err := host.PullImage(ctx, qualified(request.GetReference()), progress.update)
		progress.redraw("")
		if err != nil {
			return err
		}
		return s.printResponse(image)
	})
}

// pullProgress prints a line for each finished layer, and on a terminal keeps a
// bar below those for the layers under way.
type pullProgress struct {
	*session
	live     bool
	finished map[string]bool
	active   []*proto.PullImageResponse
}

func (p *pullProgress) update(frame *proto.PullImageResponse) {
	layer := frame.GetLayer()
	p.active = slices.DeleteFunc(p.active, func(other *proto.PullImageResponse) bool { return other.GetLayer() == layer })
	switch complete := frame.GetTotalBytes() > 0 && frame.GetDoneBytes() >= frame.GetTotalBytes(); {
	case p.finished[layer]:
	case frame.GetCached() || complete:
		p.finished[layer] = true
		p.redraw("")
		if frame.GetCached() {
			p.notef("%s  already here", shortDigest(layer))
		} else {
			p.notef("%s  pulled %s", shortDigest(layer), formatSize(frame.GetTotalBytes()))
		}
	default:
		p.active = append(p.active, frame)
	}
	var done, total uint64
	for _, frame := range p.active {
		done, total = done+frame.GetDoneBytes(), total+frame.GetTotalBytes()
	}
	if total > 0 {
		const width = 30
		filled := int(min(width, width*float64(done)/float64(total)))
		p.redraw(fmt.Sprintf("[%-*s] %s", width, strings.Repeat("=", filled), usage(done, total)))
	}
}

func (p *pullProgress) redraw(line string) {
	if p.live {
		_, columns := terminalSize(p.stderr)
		_, _ = io.WriteString(p.stderr, "\r"+runewidth.Truncate(line, columns-1, "")+eraseLine) // progress is a courtesy
	}
}

func shortDigest(digest string) string {
	hex := strings.TrimPrefix(digest, "sha256:")
	return hex[:min(12, len(hex))]
}

func (s *session) listImages(ctx context.Context) error {
	header := []string{"REFERENCE", "DIGEST", "SIZE", "CONTAINERS", "AGE"}
	if s.fleetURL != "" {
		header = append(header, "HOST")
	}
	all := &proto.ListImagesResponse{}
	var rows [][]string
	err := s.eachHost(ctx, func(name string, host *client.Client) error {
		images, err := host.ListImages(ctx)
		for _, image := range images {
			rows = append(rows, []string{image.GetReference(), shortDigest(image.GetDigest()), formatSize(image.GetSizeBytes()),
				strconv.Itoa(int(image.GetContainers())), formatAge(time.Since(time.Unix(image.GetPulledAt(), 0))), name})
		}
		all.Images = append(all.Images, images...)
		return err
	})
	switch {
	case err != nil:
		return err
	case s.json:
		return s.printResponse(all)
	}
	return s.printTable(header, rows)
}

// removeImage removes an image from the hosts that have it. If none has, it
// fails with one host's word for that.
func (s *session) removeImage(ctx context.Context, request *proto.RemoveImageRequest) error {
	var absent error
	removed := false
	err := s.eachHost(ctx, func(_ string, host *client.Client) error {
		err := host.RemoveImage(ctx, qualified(request.GetReference()))
		if errors.Is(err, client.ErrNotFound) {
			absent = err
			return nil
		}
		removed = true
		return err
	})
	switch {
	case err != nil:
		return err
	case !removed:
		return absent
	}
	return s.printResponse(&proto.RemoveImageResponse{})
}
