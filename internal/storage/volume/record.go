package volume

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/disk"
)

const (
	recordFile = "volume.json"

	maxName      = 128
	alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
)

// CheckName refuses what cannot name a volume, with or without an owner's suffix.
// A name that passes is also safe as the name of a directory.
func CheckName(full string) error {
	name, _ := owner.Cut(full)
	if name == "" || len(name) > maxName || !strings.Contains(alphanumeric, name[:1]) || strings.Trim(name, alphanumeric+"_.-") != "" {
		return fault.Invalid.Of(fault.Volume).New(fmt.Sprintf("%.200q is not a volume's name", name),
			fmt.Sprintf(`use up to %d letters, digits, "_", "." and "-", starting with a letter or digit`, maxName))
	}
	return nil
}

// A Spec is what the maker of a volume chooses.
type Spec struct {
	Name string `json:"-"` // It is the directory's.
	// Size is the most bytes that the volume can hold; 0 is no limit.
	Size uint64 `json:"size,omitzero"`
}

// A record is written once, and the volume exists for as long as it does. No
// server rewrites one, so keys that a later release adds are never lost.
type record struct {
	Spec
	CreatedAt time.Time `json:"created_at"`
	Disk      disk.Kind `json:"disk"`
	// Project is the id under which the kernel counts a volume that has a size.
	Project uint32 `json:"project,omitzero"`
}

func readRecord(dir string) (record, error) {
	r := record{Spec: Spec{Name: filepath.Base(dir)}, Disk: disk.None}
	path := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &r); err != nil {
		return r, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func (r record) write(dir string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, recordFile), append(data, '\n'), atomicfile.SyncAll)
}
