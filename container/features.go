package container

import (
	"fmt"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/depot"
)

const lackingFeatureAdvice = "run a release that has the feature, and take it out of server.disabled_features"

// checkFeatures refuses a depot that this server cannot read, and notes one
// that it must not write.
func (h *Host) checkFeatures() error {
	ours, used := feature.Stored(h.config.Server.Features), h.DepotFeatures()
	lacking := ours.Unsupported(used)
	switch {
	case !ours.CanRead(used):
		reason := fmt.Sprintf("depot %s uses it and cannot be read without it", h.depot.Path)
		return fault.Advise(feature.Unsupported(lacking.Incompat, reason), lackingFeatureAdvice)
	case !ours.CanWrite(used):
		h.readOnly = fault.New(fmt.Sprintf("read-only: the depot uses feature %s, which this server lacks", lacking.ROCompat), lackingFeatureAdvice)
		h.log.Warn("serving only Ping, Echo, List and Info", "reason", fault.Line(h.readOnly))
	case len(lacking.Compat) > 0:
		h.log.Info("the depot uses features that this server lacks; what they stored is kept", "features", lacking.Compat.String())
	}
	return nil
}

// ReadOnly returns the error that refuses every change, or nil if the depot can
// be written.
func (h *Host) ReadOnly() error { return h.readOnly }

// initFeatures gives a depot that has no record of its features its first.
func (h *Host) initFeatures(entries []depot.Entry) error {
	used := feature.Legacy()
	if _, stored := h.depot.Features(); !stored && !h.depot.IsEmpty() {
		h.log.Warn("the depot has containers and no features.json; writing the legacy set", "features", used.String())
		for _, entry := range entries {
			if entry.Snapshot != nil {
				used = used.Union(entry.Snapshot.Features())
			}
		}
	}
	return h.depot.Use(feature.Stored(used))
}

// use records a feature that is about to store something outside a snapshot.
func (h *Host) use(id compat.ID) error { return h.depot.Use(feature.Stored(feature.Of(id))) }
