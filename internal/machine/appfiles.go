package machine

import (
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/appfiles"
)

// AppFiles returns a store in the depot whose files are charged to quotas. Call it once.
func (h *Host) AppFiles(quotas *quota.Ledger) *appfiles.Store {
	r := h.resources
	return appfiles.New(r.depot.Private("apps"), quotas, func() error {
		if err := r.admit(); err != nil {
			return err
		}
		return r.useFeature(feature.AppFiles)
	})
}
