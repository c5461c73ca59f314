package membership

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/records"
)

// A record is what a member knows of its fleet without asking etcd.
type record struct {
	// ID is this depot's claim to the member's name.
	ID string `json:"id"`
	// Finalized is empty until the first join. It only grows.
	Finalized compat.Features `json:"finalized"`
	records.Membership
}

func recordPath(depotPath string) string { return filepath.Join(depotPath, ".warden", "fleet.json") }

// loadRecord returns a new record, and stored false, if there is none.
func loadRecord(path string) (r record, stored bool, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return record{ID: rand.Text(), Finalized: compat.Features{}}, false, nil
	}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &r)
	}
	if err == nil {
		err = r.Finalized.Validate()
	}
	if err == nil && r.ID == "" {
		err = errors.New("it has no id")
	}
	if err != nil {
		return record{}, false, fault.Advise(fmt.Errorf("read %s: %w", path, err),
			"delete it and run `wardenctl fleet remove NAME`; the host then joins anew with its containers")
	}
	return r, true, nil
}

func (r record) save(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
		err = atomicfile.Write(path, append(text, '\n'), atomicfile.SyncAll)
	}
	if err != nil {
		return fmt.Errorf("save the fleet's record: %w", err)
	}
	return nil
}
