package ctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

func (s *session) volumeCommand(args []string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "volume",
		Short:   "Create, list and remove volumes",
		Example: examples("volume create cache --size 10G", "create --mount cache:/var/cache/build"),
		GroupID: groupFiles,
	}
	list, remove := s.commandFor(proto.Message_ListVolumes, "list", args), s.commandFor(proto.Message_RemoveVolume, "remove", args)
	list.Aliases, remove.Aliases = []string{"ls"}, []string{"rm"}
	cmd.AddCommand(s.commandFor(proto.Message_CreateVolume, "create", args), list, remove)
	return cmd
}

// mountFlag adds --mount, which appends to mounts.
func mountFlag(flags *pflag.FlagSet, mounts *[]*proto.VolumeMount) {
	flags.Func("mount", "mount a volume, made if need be: `NAME:PATH[:ro]`; repeatable", func(text string) error {
		mount, err := parseVolumeMount(text)
		if err == nil {
			*mounts = append(*mounts, mount)
		}
		return err
	})
}

// parseVolumeMount leaves it to the server to judge the name and the path.
func parseVolumeMount(text string) (*proto.VolumeMount, error) {
	parts := strings.Split(text, ":")
	switch {
	case len(parts) == 1 && strings.HasPrefix(text, "/"):
		return &proto.VolumeMount{Path: &text}, nil
	case len(parts) < 2 || len(parts) > 3 || parts[0] == "" || parts[1] == "" || len(parts) == 3 && parts[2] != "ro" && parts[2] != "rw":
		return nil, errors.New("want NAME:PATH[:ro], or only a PATH for a volume that goes with the container")
	case strings.ContainsAny(parts[0][:1], "/."):
		return nil, errors.New("want a volume's name; -v mounts a path of the host")
	}
	mount := &proto.VolumeMount{Name: &parts[0], Path: &parts[1]}
	if len(parts) == 3 && parts[2] == "ro" {
		mount.ReadOnly = new(true)
	}
	return mount, nil
}

func parseBindMount(text string) (*proto.CreateRequest_BindMount, error) {
	invalid := fmt.Errorf("invalid bind mount %q: want SRC:DST[:ro|rw][,own]", text)
	parts := strings.Split(text, ":")
	if len(parts) < 2 || len(parts) > 3 || parts[0] == "" || parts[1] == "" {
		return nil, invalid
	}
	mount := &proto.CreateRequest_BindMount{SrcPath: &parts[0], DstPath: &parts[1], Mode: proto.CreateRequest_BindMount_RO.Enum()}
	var options []string
	if len(parts) == 3 {
		options = strings.Split(strings.ToLower(parts[2]), ",")
	}
	for _, option := range options {
		switch {
		case option == "own":
			mount.Own = new(true)
		case option == "rw" && !slices.Contains(options, "ro"):
			mount.Mode = proto.CreateRequest_BindMount_RW.Enum()
		case option != "ro":
			return nil, invalid
		}
	}
	return mount, nil
}

func (s *session) refineCreateVolume(c *requestCommand, request *proto.CreateVolumeRequest) {
	long := c.Flags().Lookup("size_bytes")
	c.Flags().Var(long.Value, "size", long.Usage)
	long.Hidden = true
	host := c.Flags().String("host", "", "in a fleet, make it on this `HOST`")
	c.perform = func(ctx context.Context) error {
		r, err := s.router(ctx)
		if err != nil {
			return err
		}
		do := r.Do
		if *host != "" {
			hosts, err := r.Hosts(ctx)
			if err != nil {
				return err
			} else if hosts[*host] == nil {
				return fault.NotFound.New(fmt.Sprintf("no host named %q is up", *host), "see: wardenctl fleet status")
			}
			do = hosts[*host].Do
		}
		response, err := do(ctx, request)
		if err != nil {
			return err
		} else if s.json {
			return s.printResponse(response)
		}
		return s.printLines([]string{request.GetName()})
	}
}

// refineRemoveVolume takes several names, and goes on after a failure.
func (s *session) refineRemoveVolume(c *requestCommand, request *proto.RemoveVolumeRequest) {
	var further []string
	c.Use += "..."
	c.rest = func(arguments []string) error { further = arguments; return nil }
	c.perform = func(ctx context.Context) error {
		if len(further) == 0 {
			return c.send(ctx, request)
		}
		var failures []error
		for _, name := range append([]string{request.GetName()}, further...) {
			failures = append(failures, c.send(ctx, &proto.RemoveVolumeRequest{Name: &name}))
		}
		return s.reportAll(failures...)
	}
}

func (s *session) listVolumes(ctx context.Context) error {
	header := []string{"NAME", "USAGE", "CONTAINERS", "AGE"}
	if s.fleetURL != "" {
		header = append(header, "HOST")
	}
	all := &proto.ListVolumesResponse{}
	var rows [][]string
	err := s.eachHost(ctx, func(name string, host *client.Client) error {
		volumes, err := host.ListVolumes(ctx)
		for _, v := range volumes {
			row := []string{v.GetName(), "-", "-", "-", name}
			if v.SizeBytes != nil {
				row[1] = usage(v.GetUsedBytes(), v.GetSizeBytes())
			}
			if len(v.GetHandles()) > 0 {
				row[2] = strings.Join(v.GetHandles(), ",")
			}
			if v.CreatedAt != nil {
				row[3] = formatAge(time.Since(time.Unix(v.GetCreatedAt(), 0)))
			}
			rows = append(rows, row)
		}
		all.Volumes = append(all.Volumes, volumes...)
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
