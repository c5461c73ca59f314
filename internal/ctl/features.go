package ctl

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

func (s *session) features(ctx context.Context) error {
	byHost := map[string]message{}
	err := s.eachHost(ctx, func(name string, host *client.Client) error {
		response, err := host.Features(ctx)
		if byHost[name] = (message{response}); err != nil || s.json {
			return err
		}
		lines := describeFeatures(response)
		if name != "" {
			lines = append([]string{"Host " + name + ":"}, append(lines, "")...)
		}
		return s.printLines(lines)
	})
	if err != nil || !s.json {
		return err
	}
	if only, ok := byHost[""]; ok {
		return s.printJSON(only)
	}
	return s.printJSON(byHost)
}

// describeFeatures gives a row to each feature that any peer has, then names the
// peers that lack some of the server's.
func describeFeatures(r *proto.FeaturesResponse) []string {
	supported, disabled := feature.FromWire(r.GetSupported()), feature.FromWire(r.GetDisabled())
	all, stored := supported.Union(disabled), map[compat.ID]string{}
	for class, list := range map[string][]*proto.Feature{
		"compat": r.GetDepot().GetCompat(), "ro_compat": r.GetDepot().GetRoCompat(), "incompat": r.GetDepot().GetIncompat(),
	} {
		for _, f := range list {
			stored[compat.ID(f.GetId())] = class
		}
		all = all.Union(feature.FromWire(list))
	}
	rows := [][]string{{"ID", "FEATURE", "SERVER", "DEPOT", "CLIENTS", "CONTAINERS"}}
	for _, id := range all.IDs() {
		server, containers := "unknown", "-"
		if supported.Has(id) {
			server = "supported"
		} else if disabled.Has(id) {
			server = "disabled"
		}
		if feature.InInit().Has(id) {
			containers = speakers(r.GetContainers(), id)
		}
		rows = append(rows, []string{strconv.Itoa(int(id)), all[id], server, cmp.Or(stored[id], "-"), speakers(r.GetClients(), id), containers})
	}
	notes := append(lagging("clients", r.GetClients(), supported), lagging("containers", r.GetContainers(), supported.Intersect(feature.InInit()))...)
	if r.GetReadOnly() {
		notes = append(notes, "The server is read-only: its depot uses an ro_compat feature that it lacks.")
	}
	if len(notes) > 0 {
		notes = append([]string{""}, notes...)
	}
	return append(align(rows), notes...)
}

// speakers says how many of the peers speak a feature.
func speakers(peers []*proto.FeaturesResponse_Peers, id compat.ID) string {
	var some, total uint32
	for _, group := range peers {
		total += group.GetCount()
		if feature.FromWire(group.GetFeatures()).Has(id) {
			some += group.GetCount()
		}
	}
	return fmt.Sprintf("%d/%d", some, total)
}

func lagging(kind string, peers []*proto.FeaturesResponse_Peers, wanted compat.Features) (lines []string) {
	const most = 10
	for _, group := range peers {
		missing := wanted.Minus(feature.FromWire(group.GetFeatures()))
		if len(missing) == 0 {
			continue
		}
		var lacks []string
		for _, id := range missing.IDs() {
			lacks = append(lacks, missing[id])
		}
		line := fmt.Sprintf("Without %s: %d of the %s", strings.Join(lacks, ", "), group.GetCount(), kind)
		if names := group.GetNames(); len(names) > most {
			line += " (" + strings.Join(names[:most], ", ") + ", ...)"
		} else if len(names) > 0 {
			line += " (" + strings.Join(names, ", ") + ")"
		}
		lines = append(lines, line)
	}
	return lines
}
