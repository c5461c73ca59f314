package integration_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

const chaosHome, chaosVolumePath = "/home/vcap", "/data"

// volumeOf returns the volume that a container mounts, or nil.
func (c *chaosClient) volumeOf(container chaosFacts) *chaosModel {
	for _, v := range c.volumes {
		if v.handle == container["volume"] {
			return v
		}
	}
	return nil
}

func (c *chaosClient) writeFile(m *chaosModel) error { return c.write(m, chaosHome, m) }

func (c *chaosClient) writeToVolume(m *chaosModel) error {
	v := c.volumeOf(m.facts())
	if v == nil || m.facts()["read-only"] != "" {
		return c.writeFile(m)
	}
	return c.write(m, chaosVolumePath, v)
}

// write has a container make a file in dir, which belongs to holder.
func (c *chaosClient) write(m *chaosModel, dir string, holder *chaosModel) error {
	name := fmt.Sprint(m.handle, ".", m.next())
	err := c.expect(m, fmt.Sprintf("printf %s >%s/%[1]s", name, dir), "")
	if err == nil {
		holder.files = append(holder.files, name)
	}
	return err
}

// readFiles reads all that a container's image, its own layer and its volume should have.
func (c *chaosClient) readFiles(m *chaosModel) error {
	names := slices.Concat(m.inherited, m.files)
	script := fmt.Sprintf("cd %s && cat /dev/null %s", chaosHome, strings.Join(names, " "))
	if v := c.volumeOf(m.facts()); v != nil {
		script += fmt.Sprintf(" && cd %s && cat /dev/null %s", chaosVolumePath, strings.Join(v.files, " "))
		names = append(names, v.files...)
	}
	err := c.expect(m, script, strings.Join(names, ""))
	m.unread = err != nil
	return err
}

// users returns the containers that have a value as a fact.
func (c *chaosClient) users(fact, value string) []*chaosModel {
	return slices.DeleteFunc(slices.Clone(c.containers), func(m *chaosModel) bool { return m.facts()[fact] != value })
}

func (c *chaosClient) createOrRemoveVolume(v *chaosModel) error {
	if v.facts() == nil {
		request, after := &proto.CreateVolumeRequest{Name: &v.handle}, chaosFacts{}
		if c.oneIn(2) {
			request.SizeBytes, after["size"] = c.between(16, 64, 1<<20)
		}
		v.files = nil
		_, err := c.send(v, request, after)
		return err
	}
	request, users := &proto.RemoveVolumeRequest{Name: &v.handle}, c.users("volume", v.handle)
	if len(users) == 0 {
		_, err := c.send(v, request, nil)
		return err
	}
	if !slices.ContainsFunc(users, (*chaosModel).settled) {
		return nil // The last of them may be gone already.
	}
	switch _, err := c.client.Do(c.ctx, request); {
	case err == nil:
		return fmt.Errorf("it was removed while %s had it", users[0].handle)
	case !errors.Is(err, client.ErrWrongState):
		return err
	}
	return nil
}

// commit replaces the client's image, whose label tells the versions apart.
func (c *chaosClient) commit(m *chaosModel) error {
	if !c.oneIn(3) {
		return c.label(m) // A commit syncs the depot, which takes as long as many other requests.
	}
	version := fmt.Sprint(m.handle, ".", m.next())
	c.committed[version] = slices.Concat(m.inherited, m.files)
	request := &proto.CommitRequest{Handle: &m.handle, Name: &c.name, Labels: []*proto.Label{{Key: new("version"), Value: &version}}}
	_, err := c.send(c.image, request, chaosFacts{"version": version})
	m.note("committed as %s: %v", version, err)
	return err
}

func (c *chaosClient) removeImage(image *chaosModel) error {
	if image.facts() == nil || len(c.users("image", image.handle)) > 0 {
		return nil
	}
	_, err := c.send(image, &proto.RemoveImageRequest{Reference: &image.handle}, nil)
	return err
}
