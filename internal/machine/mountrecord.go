package machine

import (
	"fmt"
	"path/filepath"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
)

// RecordMounts returns what a later boot needs to attach the same mounts. The
// result is never nil, which in a snapshot means that they are unknown.
func RecordMounts(mounts []sandbox.Mount) ([]depot.Mount, error) {
	records := make([]depot.Mount, len(mounts))
	for i, m := range mounts {
		source, err := filepath.Abs(m.Source)
		if err == nil {
			source, err = filepath.EvalSymlinks(source)
		}
		if err != nil {
			return nil, fault.Invalid.Errorf("source of bind mount: %w", err)
		}
		records[i] = depot.Mount{Source: depot.Text(source), Target: depot.Text(m.Target), ReadOnly: m.ReadOnly, Own: m.Owners == sandbox.SourceOwner}
	}
	return records, nil
}

// CheckMounts fails if recorded mounts can no longer be attached safely.
func CheckMounts(records []depot.Mount) error {
	_, err := recordedMounts(records)
	return err
}

// recordedMounts refuses a source that has become a link. A container that can
// write above it could otherwise have any directory of the host mounted.
func recordedMounts(records []depot.Mount) ([]sandbox.Mount, error) {
	var mounts []sandbox.Mount
	for _, r := range records {
		m := sandbox.Mount{Source: string(r.Source), Target: string(r.Target), ReadOnly: r.ReadOnly}
		if r.Own {
			m.Owners = sandbox.SourceOwner
		}
		if err := m.Validate(); err != nil {
			return nil, err
		}
		if resolved, _ := filepath.EvalSymlinks(m.Source); resolved != m.Source {
			return nil, fault.Invalid.Of(fault.File).New(fmt.Sprintf("source of bind mount %s now leads through a symbolic link", m.Source),
				"move or bind-mount the source back to that path")
		}
		mounts = append(mounts, m)
	}
	return mounts, nil
}
