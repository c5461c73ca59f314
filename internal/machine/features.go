package machine

import (
	"fmt"
	"log/slog"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/depot"
)

const lackingFeatureAdvice = "run a release that has the feature, and take it out of server.disabled_features"

// checkFeatures fails on a depot that this server cannot read. For one that it
// must not write, it returns the refusal of every change.
func checkFeatures(supported compat.Features, used compat.Set, path string, log *slog.Logger) (readOnly, err error) {
	ours := feature.Stored(supported)
	lacking := ours.Unsupported(used)
	switch {
	case !ours.CanRead(used):
		reason := fmt.Sprintf("depot %s uses it and cannot be read without it", path)
		return nil, fault.Advise(feature.Unsupported(lacking.Incompat, reason), lackingFeatureAdvice)
	case !ours.CanWrite(used):
		readOnly = fault.Denied.Of(fault.Depot).New(
			fmt.Sprintf("read-only: the depot uses feature %s, which this server lacks", lacking.ROCompat), lackingFeatureAdvice)
		log.Warn("serving only Ping, Echo, List and Info", "reason", fault.Line(readOnly))
	case len(lacking.Compat) > 0:
		log.Info("the depot uses features that this server lacks; what they stored is kept", "features", lacking.Compat.String())
	}
	return readOnly, nil
}

// ReadOnly returns the error that refuses every change, or nil if the depot can
// be written.
func (h *Host) ReadOnly() error { return h.readOnly }

// DepotFeatures returns the features that the depot has used.
func (h *Host) DepotFeatures() compat.Set {
	set, _ := h.resources.depot.Features()
	return set
}

// UseFeature records a feature that is about to store something outside a snapshot.
func (h *Host) UseFeature(id compat.ID) error { return h.resources.useFeature(id) }

// initFeatures gives a depot that has no record of its features its first.
func (r *resources) initFeatures(entries []depot.Entry) error {
	used := feature.Legacy()
	if _, stored := r.depot.Features(); !stored && !r.depot.IsEmpty() {
		r.log.Warn("the depot has containers and no features.json; writing the legacy set", "features", used.String())
		for _, entry := range entries {
			if entry.Snapshot != nil {
				used = used.Union(entry.Snapshot.Features())
			}
		}
	}
	return r.depot.Use(feature.Stored(used))
}
