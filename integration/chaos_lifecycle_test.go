package integration_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

func (c *chaosClient) create(m *chaosModel) error {
	request, after := c.planCreate(m)
	if c.oneIn(4) {
		request.Keep, after["keep"] = new(true), "true"
	}
	return c.make(m, request, after)
}

// planCreate returns a random Create, and the container that it makes.
func (c *chaosClient) planCreate(m *chaosModel) (*proto.CreateRequest, chaosFacts) {
	request := &proto.CreateRequest{Handle: &m.handle}
	after := chaosFacts{"state": "active", "address": chaosAnything, "path": chaosAnything}
	if c.oneIn(2) {
		request.Limits = &proto.Limits{}
		request.Limits.MemoryBytes, after["memory"] = c.between(24, 48, 1<<20)
		request.Limits.DiskBytes, after["disk"] = c.between(16, 64, 1<<20)
		request.Mappings = []*proto.PortMapping{{ContainerPort: new(uint32(80))}}
		request.Labels = []*proto.Label{{Key: new("made"), Value: new("whole")}}
		after["map TCP 80"], after["label made"] = chaosAnything, "whole"
	}
	if c.oneIn(2) {
		after["group"] = chaosPick(c, chaosGroups)
		request.Groups = []string{after["group"]}
	}
	if c.oneIn(2) {
		mount := &proto.VolumeMount{Name: &chaosPick(c, c.volumes).handle, Path: new(chaosVolumePath), ReadOnly: new(c.oneIn(4))}
		request.Volumes, after["volume"], m.unread = []*proto.VolumeMount{mount}, mount.GetName(), true
		if mount.GetReadOnly() {
			after["read-only"] = "true"
		}
	}
	if image := c.image.facts(); image != nil && c.oneIn(4) {
		request.Rootfs, after["image"] = &c.image.handle, c.image.handle
		m.inherited, m.unread = c.committed[image["version"]], true
	}
	return request, after
}

// make sends a Create, Launch or Clone, which also makes the volume that it names.
func (c *chaosClient) make(m *chaosModel, request proto.Payload, after chaosFacts) error {
	reply, err := c.send(m, request, after)
	if v := c.volumeOf(after); v != nil && v.facts() == nil {
		v.note("made by %s: %v", m.handle, err)
		v.files = nil
		if v.follow(err, chaosFacts{}); err != nil {
			v.madeBy = m
		}
	}
	if made, ok := reply.(interface{ GetMappings() []*proto.PortMapping }); ok && err == nil {
		for _, mapping := range made.GetMappings() {
			after["map TCP 80"] = fmt.Sprint(mapping.GetHostPort())
		}
	}
	return err
}

func (c *chaosClient) clone(m *chaosModel) error {
	original := chaosPick(c, c.containers)
	if !original.settled() {
		return c.create(m)
	}
	after := original.with(chaosFacts{"state": "active", "address": chaosAnything, "path": chaosAnything, "events": "", "group": "", "remove": ""})
	maps.DeleteFunc(after, func(name, _ string) bool {
		return strings.HasPrefix(name, "map ") || name == "volume" && after["read-only"] == ""
	})
	if after["main"] != "" {
		maps.Copy(after, chaosNewMain)
	}
	m.files, m.inherited, m.unread = slices.Clone(original.files), original.inherited, true
	m.serial, m.peers = original.serial, maps.Clone(original.peers)
	original.note("cloned as %s", m.handle)
	return c.make(m, &proto.CloneRequest{Handle: &original.handle, NewHandle: &m.handle}, after)
}

func (c *chaosClient) destroy(m *chaosModel) error {
	_, err := c.send(m, &proto.DestroyRequest{Handle: &m.handle}, nil)
	for _, other := range c.containers {
		other.dropRules(func(handle string) bool { return err == nil && handle == m.handle })
	}
	return err
}

func (c *chaosClient) stop(m *chaosModel) error {
	request, after := &proto.StopRequest{Handle: &m.handle, Kill: new(c.oneIn(2))}, m.with(chaosFacts{"state": "stopped"})
	if after["main"] != "running" {
		_, err := c.send(m, request, after)
		return err
	}
	after["main"], after["exit"] = "exited", proto.ExitStatus_SIGNALED.String()
	err := c.begin(m, request, after)
	if err == nil && after["remove"] == "" {
		m.worlds, m.awaited = []chaosFacts{after}, nil
	}
	return err
}

func (c *chaosClient) start(m *chaosModel) error {
	after := m.with(chaosFacts{"state": "active", "events": ""})
	if after["main"] != "" {
		maps.Copy(after, chaosNewMain)
	}
	m.endless, m.unread = nil, true
	for i := range m.results {
		m.results[i].interrupted = true
	}
	_, err := c.send(m, &proto.StartRequest{Handle: &m.handle}, after)
	// Only a container that ran out of memory is booted again.
	m.unbooted = err != nil && m.facts()["events"] != ""
	return err
}

// exhaustMemory stops a container, unless it was launched.
func (c *chaosClient) exhaustMemory(m *chaosModel) error {
	if m.facts()["memory"] == "" {
		return c.limitMemory(m)
	}
	change := chaosFacts{"events": limitsOOMEvent}
	if m.facts()["main"] == "" {
		change["state"] = "stopped"
	}
	err := c.change(m, &proto.RunRequest{Handle: &m.handle, Script: new(limitsHog)}, change)
	m.doomed = errors.Is(err, client.ErrDisconnected)
	return err
}
