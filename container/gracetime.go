package container

import (
	"cmp"
	"slices"

	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// AroundSetGraceTime keeps other changes out.
func (h hooks) AroundSetGraceTime(_ *proto.SetGraceTimeRequest, _ *proto.SetGraceTimeResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoSetGraceTime sets or reads the grace time, and sets labels along with it.
func (h hooks) DoSetGraceTime(req *proto.SetGraceTimeRequest, res *proto.SetGraceTimeResponse) error {
	old := h.c.snapshot()
	labels, err := withLabels(slices.Clone(old.Labels), req.GetLabels())
	if err != nil {
		return err
	}
	seconds := graceTime(req.GraceTime, req.GetNeverReap(), old.GraceTime)
	if seconds != nil && seconds != old.GraceTime && old.Main != nil {
		return errNeverReaped
	}
	res.GraceTime, res.NeverReap = seconds, new(seconds == nil)
	if seconds == old.GraceTime && slices.Equal(labels, old.Labels) {
		return nil
	}
	return h.c.change(func(s *depot.Settings) { s.GraceTime, s.Labels = seconds, labels })
}

// graceTime returns seconds, or nil for never.
func graceTime(requested *uint32, never bool, otherwise *uint32) *uint32 {
	if never {
		return nil
	}
	return cmp.Or(requested, otherwise)
}
