package gateway

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warden/warden/internal/fault"
)

const baseTemplate = "base"

// A template is what a sandbox starts from: a rootfs that the operator has
// named, or one of the customer's snapshots.
type template struct {
	rootfs *string // nil for the server's default
	env    map[string]string
	// prepared means that it has its user, with whatever rights its maker has left that.
	prepared bool
}

func checkTemplates(templates map[string]string) error {
	for name, rootfs := range templates {
		if !validName(name) {
			return fault.Invalid.New(fmt.Sprintf("the template's name %q is not valid", name), nameRule)
		}
		if rootfs == "" {
			return fault.Invalid.Errorf("the template %q names no image", name)
		}
	}
	return nil
}

func (g *Gateway) isTemplate(name string) bool {
	return name == baseTemplate || g.Templates[name] != ""
}

func (g *Gateway) findTemplate(ctx context.Context, c *customer, name string) (template, error) {
	t := template{env: map[string]string{}}
	if rootfs := g.Templates[name]; rootfs != "" {
		t.rootfs = &rootfs
	}
	if g.isTemplate(name) {
		return t, nil
	}
	snapshots, err := g.snapshotsOf(ctx, c)
	if err != nil {
		return t, err
	}
	id := snapshotID(c, name)
	if i := slices.IndexFunc(snapshots, func(s snapshot) bool { return s.id == id }); i >= 0 {
		t.rootfs, t.prepared = snapshots[i].image.Reference, true
		maps.Copy(t.env, snapshots[i].env)
		return t, nil
	}
	names := slices.Compact(slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(g.Templates)), baseTemplate))))
	return t, fault.NotFound.Errorf("%.200q is neither a snapshot of yours nor a template; the templates are %s", name, strings.Join(names, ", "))
}
