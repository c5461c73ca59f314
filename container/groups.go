package container

import (
	"slices"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/net/hostname"
	"github.com/warden/warden/proto"
)

// parseGroups returns a new container's groups and aliases.
func parseGroups(req *proto.CreateRequest) (groups, aliases []string, err error) {
	if groups, err = hostname.ParseGroups(req.GetGroups()); err != nil {
		return nil, nil, err
	}
	if aliases, err = hostname.ParseAliases(req.GetAliases()); err != nil {
		return nil, nil, err
	}
	if len(groups) == 0 && len(aliases) > 0 {
		return nil, nil, fault.Invalid.Of(fault.Network).New("an alias needs a group", "only the members of a container's groups can resolve it")
	}
	if handle, _ := owner.Cut(req.GetHandle()); len(groups) > 0 && handle != "" {
		if _, err := hostname.Parse(handle); err != nil {
			return nil, nil, fault.Advise(fault.Invalid.Of(fault.Container).Errorf("handle %.64q %w", handle, err),
				"the handle of a group's member is its host name")
		}
	}
	return groups, aliases, nil
}

// memberNames returns the handle and then the aliases, or nothing outside a group.
func memberNames(groups []string, handle string, aliases []string) []string {
	if len(groups) == 0 {
		return nil
	}
	short, _ := owner.Cut(handle)
	name, _ := hostname.Parse(short) // parseGroups has checked it, unless it is an id
	return slices.Concat([]string{name}, aliases)
}

// Groups returns the groups that the container is a member of.
func (c Container) Groups() []string { return slices.Clone(c.c.snapshot().Groups) }
