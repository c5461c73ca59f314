package machine

import (
	"context"
	"errors"

	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/internal/storage/image"
)

// Events in the Info of a container that was stopped because of its disk.
const (
	reasonDiskFailed = "disk failed"
	reasonInodeLimit = "inode limit exceeded"
)

// reportDisk has the container stopped for what [disk.Disk.Health] returned.
func (m *Machine) reportDisk(health error) {
	switch {
	case errors.Is(health, disk.ErrFailed):
		m.notify(func(h *Handlers) { h.Failed(reasonDiskFailed) })
	case errors.Is(health, disk.ErrInodeLimit):
		m.notify(func(h *Handlers) { h.Failed(reasonInodeLimit) })
	}
}

// DiskFailed reports whether the disk needs the repair that a boot gives it.
func (m *Machine) DiskFailed() bool { return errors.Is(m.disk.Health(), disk.ErrFailed) }

// ExpectWrites brings the disk's share of the depot up to date for a job or a
// copy that is about to start.
func (m *Machine) ExpectWrites() { m.disk.Expect() }

// CommitWrites makes sure that a depot which is nearly full has space for what
// has been written. If some was lost, Handlers.Failed is called before it returns.
func (m *Machine) CommitWrites() {
	m.disk.Commit()
	m.reportDisk(m.disk.Health())
}

// admit refuses a new container if the depot is full, and still is once the
// destroyed ones are gone.
func (r *resources) admit() error {
	if r.disks.Admit() == nil {
		return nil
	}
	r.awaitTeardowns()
	return r.disks.Admit()
}

// ExplainNoSpace blames the depot for a write that found no space, if it is full.
func (h *Host) ExplainNoSpace(err error) error { return h.resources.disks.Explain(err) }

// PullImage is [image.Store.Pull], given up if the depot runs out of room.
func (h *Host) PullImage(ctx context.Context, reference string, progress func(image.Progress)) (pulled image.Image, err error) {
	err = h.resources.disks.WhileRoom(ctx, func(ctx context.Context) error {
		pulled, err = h.resources.images.Pull(ctx, reference, progress)
		return err
	})
	return pulled, err
}
