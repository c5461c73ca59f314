package image

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/internal/atomicfile"
)

const (
	// maxFileSyncs is the most files that are synced one by one.
	maxFileSyncs = 4096
	// parallelSyncs lets many files share one commit of the filesystem's journal.
	parallelSyncs = 32
)

var errManyFiles = errors.New("too many files to sync one by one")

// syncCommit makes a commit's layer durable. Syncfs would also wait for all that
// running containers have written, so it serves only layers of many files.
func (s *Store) syncCommit(ctx context.Context, filesystem *os.File, id string) error {
	layer, err := os.OpenRoot(s.layerDir(id))
	if err != nil {
		return err
	}
	defer layer.Close()
	names, err := syncable(layer, ".", nil)
	if errors.Is(err, errManyFiles) {
		return s.syncLayers(ctx, filesystem, []string{id})
	} else if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelSyncs)
	for _, name := range names {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			file, err := layer.Open(name)
			if err != nil {
				return err
			}
			return cmp.Or(file.Sync(), file.Close())
		})
	}
	// The write of the index syncs the store's own directory.
	return cmp.Or(group.Wait(), atomicfile.SyncPath(filepath.Dir(s.layerDir(id))), atomicfile.SyncPath(filepath.Dir(s.dir)))
}

// syncable appends dir, and the directories and regular files beneath it. Links
// and whiteouts cannot be opened, and reach the disk with their directories.
// [fs.WalkDir] would refuse names that are not UTF-8.
func syncable(root *os.Root, dir string, names []string) ([]string, error) {
	file, err := root.Open(dir)
	if err != nil {
		return nil, err
	}
	entries, err := file.ReadDir(-1)
	if err := cmp.Or(err, file.Close()); err != nil {
		return nil, err
	}
	if len(names)+len(entries) > maxFileSyncs {
		return nil, errManyFiles
	}
	for _, entry := range entries {
		switch name := path.Join(dir, entry.Name()); entry.Type() {
		case 0:
			names = append(names, name)
		case fs.ModeDir:
			if names, err = syncable(root, name, names); err != nil {
				return nil, err
			}
		}
	}
	return append(names, dir), nil
}
