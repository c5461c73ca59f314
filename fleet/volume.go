package fleet

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/proto"
)

// A volumeSurvey says where volumes are. Only their hosts know, so all are asked.
type volumeSurvey struct {
	all []*proto.Volume
	// hosts holds the names of hosts by the name of a volume.
	hosts map[string][]string
	// silent is why some host did not answer, or nil if all did.
	silent error
}

func (c *Client) surveyVolumes(ctx context.Context) (volumeSurvey, error) {
	answers, err := askAll[*proto.ListVolumesResponse](ctx, c, &proto.ListVolumesRequest{})
	survey := volumeSurvey{hosts: map[string][]string{}}
	for _, a := range answers {
		if a.err != nil {
			survey.silent = a.err
		}
		for _, v := range a.response.GetVolumes() {
			survey.all, survey.hosts[v.GetName()] = append(survey.all, v), append(survey.hosts[v.GetName()], a.host)
		}
	}
	return survey, err
}

// find returns no hosts only if the volume certainly does not exist. Taking it for
// new while its host is down would give a container an empty one of that name.
func (s volumeSurvey) find(name string) ([]string, error) {
	if hosts := s.hosts[name]; len(hosts) > 0 || s.silent == nil {
		return hosts, nil
	}
	return nil, fault.Advise(fault.Unavailable.Of(fault.Volume).Errorf("volume %.200q may be on a host that does not answer: %w", name, s.silent),
		"wait for that host, or make a new volume with: wardenctl volume create NAME --host HOST")
}

// An affinity limits a container to the hosts where its volumes are, or will be.
// The zero value is for a container that can go anywhere.
type affinity struct {
	// pin narrows the choice before the volumes do.
	pin pin
	// near is the host to try first, if the rest allows it.
	near string
	// volumes are sorted.
	volumes []string
	// hosts is nil if all the volumes are new.
	hosts []string
}

func (c *Client) affinityOf(ctx context.Context, mounts []*proto.VolumeMount) (a affinity, err error) {
	for _, m := range mounts {
		if m.Name != nil {
			a.volumes = append(a.volumes, m.GetName())
		}
	}
	if slices.Sort(a.volumes); len(a.volumes) == 0 {
		return a, nil
	}
	survey, err := c.surveyVolumes(ctx)
	if err != nil {
		return a, err
	}
	var places []string
	for _, name := range a.volumes {
		hosts, err := survey.find(name)
		if err != nil {
			return a, err
		} else if len(hosts) == 0 {
			continue
		}
		places = append(places, fmt.Sprintf("%s is on %s", name, strings.Join(hosts, " and ")))
		if a.hosts == nil {
			a.hosts = slices.Clone(hosts)
		} else if a.hosts = slices.DeleteFunc(a.hosts, func(h string) bool { return !slices.Contains(hosts, h) }); len(a.hosts) == 0 {
			return a, fault.Invalid.Of(fault.Volume).Errorf("no host has all of the container's volumes: %s", strings.Join(places, ", "))
		}
	}
	return a, nil
}

// names returns the only hosts that can matter, or nil if any can.
func (a affinity) names() []string {
	if a.pin.host != "" {
		return []string{a.pin.host}
	}
	return slices.Clone(a.hosts)
}

// narrow returns the hosts that the container may go to.
func (a affinity) narrow(up []records.Candidate) ([]records.Candidate, error) {
	up, err := a.pin.narrow(up)
	if err != nil || len(a.volumes) == 0 {
		return up, err
	}
	open := slices.DeleteFunc(slices.Clone(up), func(h records.Candidate) bool {
		return h.Cordoned || freeSlots(h) <= 0 || a.hosts != nil && !slices.Contains(a.hosts, h.Name)
	})
	switch {
	case len(open) == 0 && a.hosts != nil:
		return nil, fault.Exhausted.Of(fault.Volume).New(fmt.Sprintf("volume %s needs host %s, which is cordoned, full or down",
			strings.Join(a.volumes, ", "), strings.Join(a.hosts, " or ")), "see: wardenctl fleet status")
	case len(open) == 0:
		return up, nil // choose says why none will do.
	case a.hosts != nil:
		return open, nil
	}
	// Clients that name a new volume at the same moment must agree on its host,
	// so that goes by a hash and not by the load.
	rank := func(h records.Candidate) []byte {
		sum := sha256.Sum256([]byte(a.volumes[0] + "/" + h.Name))
		return sum[:]
	}
	return []records.Candidate{slices.MaxFunc(open, func(x, y records.Candidate) int { return bytes.Compare(rank(x), rank(y)) })}, nil
}

// createVolume goes to the host that has the volume, or else to the one where a
// Create would make it.
func (c *Client) createVolume(ctx context.Context, request *proto.CreateVolumeRequest) (proto.Payload, error) {
	a, err := c.affinityOf(ctx, []*proto.VolumeMount{{Name: new(request.GetName())}})
	if err != nil {
		return nil, err
	}
	if a.hosts == nil {
		up, err := c.store.Candidates(ctx)
		if err == nil {
			up, err = a.narrow(up)
		}
		if err != nil {
			return nil, err
		}
		best, err := choose(up, records.Reservation{}, spread{})
		if err != nil {
			return nil, err
		}
		a.hosts = []string{best.Name}
	}
	return c.onHosts(ctx, a.hosts, request)
}

func (c *Client) removeVolume(ctx context.Context, request *proto.RemoveVolumeRequest) (proto.Payload, error) {
	survey, err := c.surveyVolumes(ctx)
	if err != nil {
		return nil, err
	}
	hosts, err := survey.find(request.GetName())
	if err != nil {
		return nil, fault.Advise(err, "wait for that host")
	} else if len(hosts) == 0 {
		return nil, fault.NotFound.Of(fault.Volume).Errorf("no such volume: %.200s", request.GetName())
	}
	return c.onHosts(ctx, hosts, request)
}

func (c *Client) listVolumes(ctx context.Context) (*proto.ListVolumesResponse, error) {
	survey, err := c.surveyVolumes(ctx)
	slices.SortStableFunc(survey.all, func(a, b *proto.Volume) int { return strings.Compare(a.GetName(), b.GetName()) })
	return &proto.ListVolumesResponse{Volumes: survey.all}, err
}

// onHosts sends a request to each of the named hosts, and returns the last response.
func (c *Client) onHosts(ctx context.Context, names []string, request proto.Payload) (response proto.Payload, err error) {
	up, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, name := range names {
		i := slices.IndexFunc(up, func(h Host) bool { return h.Name == name })
		if i < 0 {
			failures = append(failures, unreachable(name, errDown))
		} else if response, err = up[i].Client.Do(ctx, request); err != nil {
			failures = append(failures, withHostName(name, err))
		}
	}
	return payload(response, errors.Join(failures...))
}
