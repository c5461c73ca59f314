package membership

import (
	"context"
	"slices"
	"time"

	"github.com/warden/warden/internal/fleet/records"
)

const (
	// reportSpacing bounds the load that a busy host puts on etcd. A change
	// after a quiet spell is reported at once.
	reportSpacing = 100 * time.Millisecond
	// auditInterval mends what no event announces, such as a contested handle
	// that the other host has given up.
	auditInterval = time.Minute
)

// keepReporting tells etcd of every change, until ctx ends or etcd fails.
func (m *Member) keepReporting(ctx context.Context, session *records.Session, server Server, outdated <-chan struct{}) error {
	var known []string
	for {
		contested, err := session.Report(ctx, func() (handles, groups []string, load records.Live) {
			return server.Handles(), server.Groups(), m.load(server)
		})
		if err != nil {
			return err
		}
		for _, handle := range contested {
			if !slices.Contains(known, handle) {
				m.Log.Warn("another host has this handle, so only the local socket reaches the container", "handle", handle)
			}
		}
		known = contested

		sleep(ctx, reportSpacing)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-server.Changed():
		case <-outdated:
		case <-time.After(auditInterval):
		}
		// One report answers both.
		select {
		case <-outdated:
		default:
		}
	}
}

func (m *Member) load(server Server) records.Live {
	c := server.Capacity()
	return records.Live{
		Address:             m.Fleet.Listen,
		Containers:          c.GetContainers(),
		MaxContainers:       c.GetMaxContainers(),
		MemoryBytes:         c.GetMemoryBytes(),
		MemoryReservedBytes: c.GetMemoryReservedBytes(),
		DiskBytes:           c.GetDiskBytes(),
		DiskReservedBytes:   c.GetDiskReservedBytes(),
		CPUs:                c.GetCpus(),
		Finalized:           m.record.Load().Finalized.IDs(),
	}
}
