package container

import (
	"cmp"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

const maxLabels, maxLabelKey, maxLabelValue = 256, 256, 16 << 10

// AroundSetLabels keeps other changes out.
func (h hooks) AroundSetLabels(_ *proto.SetLabelsRequest, _ *proto.SetLabelsResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoSetLabels removes labels, sets labels, and reads them all.
func (h hooks) DoSetLabels(req *proto.SetLabelsRequest, res *proto.SetLabelsResponse) error {
	old := h.c.snapshot().Labels
	kept := slices.DeleteFunc(slices.Clone(old), func(l depot.Label) bool { return slices.Contains(req.GetRemove(), string(l.Key)) })
	labels, err := withLabels(kept, req.GetLabels())
	if err != nil {
		return err
	}
	res.Labels = labelsToWire(labels)
	if slices.Equal(labels, old) {
		return nil
	}
	return h.c.change(func(s *depot.Settings) { s.Labels = labels })
}

// withLabels sets labels in a list that is sorted by key and the caller's own.
func withLabels(labels []depot.Label, set []*proto.Label) ([]depot.Label, error) {
	for _, l := range set {
		if key := l.GetKey(); key == "" || len(key) > maxLabelKey {
			return nil, fault.Invalid.Errorf("label key %.32q must have 1 to %d bytes", key, maxLabelKey)
		}
		if len(l.GetValue()) > maxLabelValue {
			return nil, fault.Invalid.Errorf("the value of label %q is over the limit of %d bytes", l.GetKey(), maxLabelValue)
		}
		label := depot.Label{Key: depot.Text(l.GetKey()), Value: depot.Text(l.GetValue())}
		if i, found := findLabel(labels, l.GetKey()); found {
			labels[i] = label
		} else {
			labels = slices.Insert(labels, i, label)
		}
		if err := atMost(maxLabels, len(labels), "labels"); err != nil {
			return nil, err
		}
	}
	return labels, nil
}

func findLabel(labels []depot.Label, key string) (int, bool) {
	return slices.BinarySearchFunc(labels, depot.Text(key), func(l depot.Label, key depot.Text) int { return cmp.Compare(l.Key, key) })
}

// Matches reports whether the container has all the labels. One with no value
// matches any value.
func (c Container) Matches(wanted []*proto.Label) bool {
	labels := c.c.snapshot().Labels
	return !slices.ContainsFunc(wanted, func(w *proto.Label) bool {
		i, found := findLabel(labels, w.GetKey())
		return !found || w.Value != nil && w.GetValue() != string(labels[i].Value)
	})
}

func labelsToWire(labels []depot.Label) []*proto.Label {
	var wire []*proto.Label
	for _, l := range labels {
		wire = append(wire, &proto.Label{Key: new(string(l.Key)), Value: new(string(l.Value))})
	}
	return wire
}
