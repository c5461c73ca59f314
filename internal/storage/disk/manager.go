// Package disk gives each container a directory whose size and inodes are
// counted by the kernel and can be limited at any time. It uses the depot's
// project quotas if it has them, and otherwise a sparse ext4 image for each
// container, so the operator has nothing to set up.
package disk

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/reserve"
)

// Kind is how a disk is accounted and limited. A disk keeps its kind for life.
type Kind string

// The kinds of disk.
const (
	// None is a plain directory, with no accounting.
	None Kind = "none"
	// Project is a directory under a project quota of the depot's filesystem.
	Project Kind = "project"
	// QuotaImage is an ext4 image with a project quota inside.
	QuotaImage Kind = "quota-image"
	// Image is an ext4 image that holds back the blocks past its limit, for
	// kernels without quota support. It cannot limit inodes.
	Image Kind = "image"
)

// Options configure a Manager.
type Options struct {
	Depot string
	// Enabled is false when disks are neither limited nor measured.
	Enabled bool
	// ImageSize is the most that a new image can hold, in bytes.
	ImageSize int64
	// Reserve is space in the depot that the Manager keeps filled.
	Reserve *reserve.Reserve
	Log     *slog.Logger
}

// A Manager makes disks and shares the depot's room among them. It is safe for
// concurrent use.
type Manager struct {
	opts Options

	monitor monitor
	// last is nil until the first check.
	last atomic.Pointer[estimate]
	// writesExpected says that a job or a copy has begun since the last check.
	writesExpected atomic.Bool
	// reserveShort is guarded by monitor.checking. It keeps a warning from repeating.
	reserveShort bool

	mu        sync.Mutex // guards the fields below
	kind      Kind       // "" until probed
	templates map[layout]*template
}

// New returns a Manager. It changes nothing on disk.
func New(opts Options) (*Manager, error) {
	if opts.Enabled && (opts.ImageSize <= 0 || opts.ImageSize > maxCapacity) {
		return nil, fault.Advise(fault.Invalid.Errorf("disk image size of %d bytes is out of range", opts.ImageSize),
			fmt.Sprintf("set server.quota.image_size to at most %dG", maxCapacity>>30))
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	return &Manager{opts: opts, templates: map[layout]*template{}, monitor: monitor{watched: map[*Disk]struct{}{}}}, nil
}

// Kind returns the best kind that this host supports, which new disks should
// get. The depot must exist. The first successful call finds out by trying.
func (m *Manager) Kind() (Kind, error) {
	if !m.opts.Enabled {
		return None, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.kind == "" {
		kind, err := m.probe()
		if err != nil {
			return "", err
		}
		m.opts.Log.Info("disk limits ready", "kind", kind)
		m.kind = kind
	}
	return m.kind, nil
}

// probe needs m.mu held.
func (m *Manager) probe() (Kind, error) {
	depot, err := os.Open(m.opts.Depot)
	if err != nil {
		return "", err
	}
	defer func() { _ = depot.Close() }()
	if enforcesProjects(depot) {
		return Project, nil
	}
	if err = tryImage(QuotaImage); err == nil {
		return QuotaImage, nil
	}
	m.opts.Log.Debug("no quotas inside images", "error", err)
	if err = tryImage(Image); err == nil {
		return Image, nil
	}
	advice := "mount the depot with prjquota, or set server.quota.disk_quota_enabled to false"
	if own := fault.Advice(err); own != "" {
		advice = own + ", " + advice
	}
	return "", fault.Advise(fault.Unsupported.Errorf("disk limits do not work on this host: %w", err), advice)
}

func (m *Manager) template(l layout) (*template, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.templates[l] == nil {
		t, err := newTemplate(l, m.opts.ImageSize)
		if err != nil {
			return nil, err
		}
		m.templates[l] = t
	}
	return m.templates[l], nil
}

// Disk returns the disk in the container directory dir, made or not.
// project must be above 0 and differ from that of every other container.
func (m *Manager) Disk(dir string, kind Kind, project uint32) *Disk {
	return &Disk{manager: m, dir: dir, layout: layout{kind: kind}, project: project, ceiling: math.MaxUint64}
}

// DurableDisk is Disk for files that must outlast a power cut once they are
// synced. An image then has a journal, which its next mount replays.
func (m *Manager) DurableDisk(dir string, kind Kind, project uint32) *Disk {
	d := m.Disk(dir, kind, project)
	d.durable = true
	return d
}
