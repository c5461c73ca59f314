package changeset

import (
	"cmp"
	"io/fs"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	maxWorkers = 4
	// batchSize files take long enough to be worth waking another thread for.
	batchSize = 16
)

// applyAll applies a directory's entries. It hands some to other goroutines while
// there are cores to spare, since the container is frozen until all are done.
func (r *replay) applyAll(from, to dir, children []fs.DirEntry) (err error) {
	var helping errgroup.Group
	for len(children) > 0 && err == nil {
		batch := children[:min(len(children), batchSize)]
		if i := slices.IndexFunc(batch, fs.DirEntry.IsDir); i >= 0 {
			batch = batch[:max(i, 1)] // A directory may hold any amount of work.
		}
		children = children[len(batch):]
		if len(children) == 0 || !r.reserveHelper() {
			err = r.applyBatch(from, to, batch)
			continue
		}
		helping.Go(func() error {
			defer func() { <-r.helpers }()
			return r.applyBatch(from, to, batch)
		})
	}
	return cmp.Or(err, helping.Wait())
}

func (r *replay) reserveHelper() bool {
	select {
	case r.helpers <- struct{}{}:
		return true
	default:
		return false
	}
}

func (r *replay) applyBatch(from, to dir, batch []fs.DirEntry) error {
	for _, child := range batch {
		if err := r.apply(from, to, child.Name()); err != nil {
			return from.failedAt(child.Name(), err)
		}
	}
	return nil
}
