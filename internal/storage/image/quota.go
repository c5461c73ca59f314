package image

import (
	"os"
	"path/filepath"

	"github.com/warden/warden/internal/access/quota"
)

// An owner is charged for the layer of a commit, not for its name, because the
// layer outlives the name for as long as a container or a later commit rests on it.

// ChargeOwners has owners' commits counted in a ledger, those that are stored and
// those to come. Call it once, after [Store.Sweep] and before the first commit.
func (s *Store) ChargeOwners(ledger *quota.Ledger) {
	if ledger == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quotas = ledger
	layers, _ := os.ReadDir(filepath.Join(s.dir, "layers")) // There is none before the first image.
	for _, layer := range layers {
		facts := s.factsOf(layer.Name())
		if charge := ledger.Open(facts.Owner); charge != nil {
			charge.Set(promised(facts.Size))
			s.charges[layer.Name()] = charge
		}
	}
}

func promised(size uint64) quota.Amounts { return quota.Amounts{quota.Images: 1, quota.Disk: size} }

// keepCharge has a charge last as long as a layer, which the caller holds.
func (s *Store) keepCharge(layer string, charge *quota.Charge) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.charges[layer] = charge
}
