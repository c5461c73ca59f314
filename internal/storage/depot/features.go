package depot

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
)

const featuresFile = "features.json"

func (d *Depot) readFeatures() error {
	set, err := readRecord(filepath.Join(d.Path, featuresFile), parseFeatures)
	if err != nil {
		return fault.Advise(err, "repair the file: without it no server can tell whether it understands this depot")
	}
	if set != nil {
		d.features, d.stored = *set, true
	}
	return nil
}

func parseFeatures(data []byte) (*compat.Set, error) {
	var set compat.Set
	if err := json.Unmarshal(data, &set); err != nil {
		return nil, err
	}
	if set.Incompat == nil {
		return nil, errors.New(`there is no "incompat" object`)
	}
	return &set, set.Validate()
}

// Features returns the features that the depot has used, and whether it has a
// record of them.
func (d *Depot) Features() (set compat.Set, stored bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.features, d.stored
}

// Use records features before anything that needs them is stored. It writes
// only if one is new, and keeps those that this server does not know.
func (d *Depot) Use(set compat.Set) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	merged, added := d.features.Merge(set)
	if !added {
		return nil
	}
	data, err := json.MarshalIndent(merged, "", "  ")
	if err == nil {
		err = d.writeRecord(filepath.Join(d.Path, featuresFile), data, atomicfile.SyncAll)
	}
	if err != nil {
		return fmt.Errorf("record the depot's features: %w", err)
	}
	d.features, d.stored = merged, true
	return nil
}
