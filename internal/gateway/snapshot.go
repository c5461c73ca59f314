package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A snapshot's id is CUSTOMER/NAME:TAG, and its image is local:sandboxes/ID.
const (
	snapshotDir = "sandboxes/"
	defaultTag  = "default"
	sourceLabel = "sandbox.source"
)

type snapshot struct {
	id    string
	env   map[string]string
	image *proto.Image
	host  *client.Client
}

type snapshotBody struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`

	created time.Time
}

// snapshotID completes a name with the customer and the tag, where it lacks them.
func snapshotID(c *customer, name string) string {
	name, tag, _ := strings.Cut(strings.TrimPrefix(name, c.name+"/"), ":")
	return c.name + "/" + name + ":" + cmp.Or(tag, defaultTag)
}

func (g *Gateway) snapshotsOf(ctx context.Context, c *customer) (snapshots []snapshot, err error) {
	hosts, err := g.Backend.hosts(ctx)
	if err != nil {
		return nil, err
	}
	for _, host := range hosts {
		response, err := ask[*proto.ListImagesResponse](ctx, host, &proto.ListImagesRequest{})
		if err != nil {
			return nil, err
		}
		for _, image := range response.GetImages() {
			id, isSnapshot := strings.CutPrefix(image.GetReference(), "local:"+snapshotDir)
			if s := (snapshot{id: id, image: image, host: host}); isSnapshot && strings.HasPrefix(id, c.name+"/") {
				_ = readLabel(image.GetLabels(), envLabel, &s.env) // One that an operator made has none.
				snapshots = append(snapshots, s)
			}
		}
	}
	return snapshots, nil
}

func (s snapshot) remove(ctx context.Context) error {
	_, err := s.host.Do(ctx, &proto.RemoveImageRequest{Reference: s.image.Reference})
	if errors.Is(err, client.ErrWrongState) {
		return fault.WrongState.Errorf("the snapshot %s is in use: kill the sandboxes that were made from it first", s.id)
	}
	return err
}

// snapshot stores a sandbox's files, in place of any snapshot of the same name.
func (g *Gateway) snapshot(c *call, s *sandbox) error {
	body, err := readJSON[struct {
		Name string `json:"name"`
	}](c)
	if err != nil {
		return err
	}
	id := snapshotID(c.customer, cmp.Or(body.Name, newID()))
	if name, tag, _ := strings.Cut(id[len(c.customer.name)+1:], ":"); !validName(name) || !validName(tag) {
		return fault.Invalid.Errorf("%.200q is not NAME or NAME:TAG; for each, %s", body.Name, nameRule)
	} else if g.isTemplate(name) {
		return fault.AlreadyExists.Errorf("%q is the name of a template", name)
	}
	c.customer.snapshotting.Lock()
	defer c.customer.snapshotting.Unlock()
	others, err := g.snapshotsOf(c.ctx, c.customer)
	if err != nil {
		return err
	}
	replaced := slices.IndexFunc(others, func(other snapshot) bool { return other.id == id })
	if limit := c.customer.quota.Load().Snapshots; replaced < 0 && len(others) >= limit {
		return fault.Exhausted.Errorf("you have reached your quota of %d snapshots", limit)
	}
	// A commit replaces only an image of its own host.
	if replaced >= 0 && others[replaced].host != s.host {
		return fault.AlreadyExists.Errorf("the snapshot %s is on another host than this sandbox: delete it first, or choose another name", id)
	}
	labels := []*proto.Label{label(sourceLabel, s.id), label(envLabel, labelValue(s.info.GetLabels(), envLabel))}
	if _, err := s.host.Do(c.ctx, &proto.CommitRequest{Handle: &s.id, Name: new(snapshotDir + id), Labels: labels}); err != nil {
		return g.operatorsMatter("store a snapshot", c, err)
	}
	writeJSON(c.w, http.StatusCreated, snapshotBody{ID: id, Names: []string{id}})
	return nil
}

func (g *Gateway) listSnapshots(c *call) error {
	snapshots, err := g.snapshotsOf(c.ctx, c.customer)
	if err != nil {
		return err
	}
	source, name := c.r.URL.Query().Get("sandboxID"), c.r.URL.Query().Get("name")
	var bodies []snapshotBody
	for _, s := range snapshots {
		named := s.id == snapshotID(c.customer, name)
		if !strings.Contains(name, ":") { // Any tag will do.
			named = strings.HasPrefix(s.id, strings.TrimSuffix(snapshotID(c.customer, name), defaultTag))
		}
		if (name == "" || named) && (source == "" || source == labelValue(s.image.GetLabels(), sourceLabel)) {
			bodies = append(bodies, snapshotBody{s.id, []string{s.id}, time.Unix(s.image.GetPulledAt(), 0)})
		}
	}
	return writePage(c, bodies, func(s snapshotBody) string { return sortKey(s.created, s.ID) })
}

func (g *Gateway) deleteSnapshot(c *call) error {
	name := c.r.PathValue("name")
	if g.isTemplate(name) {
		return fault.Denied.Errorf("the template %q is the operator's", name)
	}
	c.customer.snapshotting.Lock()
	defer c.customer.snapshotting.Unlock()
	snapshots, err := g.snapshotsOf(c.ctx, c.customer)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(snapshots, func(s snapshot) bool { return s.id == snapshotID(c.customer, name) })
	if i < 0 {
		return fault.NotFound.Errorf("you have no snapshot %.200q", name)
	}
	if err := snapshots[i].remove(c.ctx); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}
