// Package depot keeps the records from which a server takes up its containers.
//
//	features.json       the features that the depot has used
//	.warden/            job ids, images, the reserve, and directories on their way in or out
//	ID/allocation.json  what the container holds; written first, deleted last
//	ID/snapshot.json    what clients have been told; exists while the container does
//
// A directory with neither record is not ours and is never touched.
package depot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/reserve"
)

const (
	allocationFile = "allocation.json"
	snapshotFile   = "snapshot.json"
	privateDir     = ".warden"
)

// A Depot is a directory that one server holds.
type Depot struct {
	Path string
	// Reserve lets records be written when the filesystem is full.
	Reserve *reserve.Reserve
	// dir and fallbackLock, which may be nil, carry the locks.
	dir, fallbackLock *os.File
	writeback         writeback

	mu       sync.Mutex // guards features and their file
	features compat.Set
	stored   bool // features.json exists
}

// Open takes the depot's lock and reads its features. It makes the directory
// if there is none and changes nothing in one that exists.
func Open(path string) (*Depot, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, fault.Advise(fmt.Errorf("make the depot: %w", err), "choose another server.container_depot_path")
	}
	d := &Depot{Path: path}
	d.Reserve = reserve.At(d.Private("reserve"))
	if err = d.lock(); err == nil {
		err = d.readFeatures()
	}
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

// Close releases the lock.
func (d *Depot) Close() error {
	_ = d.fallbackLock.Close() // Closing nil is harmless.
	return d.dir.Close()
}

// Private returns the path of something of the server's own that is no container.
func (d *Depot) Private(name string) string { return filepath.Join(d.Path, privateDir, name) }

// Prepare readies the depot for writing and clears what a crash left in transit.
func (d *Depot) Prepare() error {
	if err := d.forbidListing(); err != nil {
		return err
	}
	for _, unfinished := range []string{d.Private("transit"), atomicfile.Staged(filepath.Join(d.Path, featuresFile))} {
		if err := os.RemoveAll(unfinished); err != nil {
			return err
		}
	}
	return d.Reserve.Use(func() error { return os.MkdirAll(d.Private("transit"), 0o755) })
}

// Allocate makes a container's directory. The directory appears with its
// allocation in it, so none of ours is ever without one.
func (d *Depot) Allocate(a Allocation) (dir string, err error) {
	staged := filepath.Join(d.Private("transit"), a.ID)
	dir = filepath.Join(d.Path, a.ID)
	if err := os.Mkdir(staged, 0o755); err != nil {
		return "", fmt.Errorf("make the container's directory: %w", reserve.Classify(err))
	}
	data, err := json.Marshal(a)
	if err == nil {
		err = atomicfile.Write(filepath.Join(staged, allocationFile), append(data, '\n'), atomicfile.SyncFile)
	}
	if err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, staged, unix.AT_FDCWD, dir, unix.RENAME_NOREPLACE)
	}
	if err != nil {
		return "", errors.Join(fmt.Errorf("record the container: %w", reserve.Classify(err)), os.RemoveAll(staged))
	}
	return dir, nil
}

// Disown deletes a container's snapshot. From then on the container is
// destroyed, if not by this server then by the next.
func Disown(dir string) error {
	if err := os.Remove(filepath.Join(dir, snapshotFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Remove deletes a container's directory, in which nothing may be mounted.
func (d *Depot) Remove(dir, id string) error {
	leaving := filepath.Join(d.Private("transit"), id)
	err := os.Rename(dir, leaving)
	if reserve.NoSpace(err) {
		// Even a rename can need a block. Deleting in place frees some.
		leaving = dir
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(leaving)
}

// An Entry is a directory of the depot.
type Entry struct {
	Dir string
	// Allocation is nil if neither record is there or can be read.
	Allocation *Allocation
	// Snapshot is nil if it is missing or damaged.
	Snapshot *Snapshot
	// Damage says why a record that is there cannot be used.
	Damage error
}

// Scan reads the records of every directory. It changes nothing. Directories
// that are not named by their id come last, since they may be mere copies.
func (d *Depot) Scan() ([]Entry, error) {
	files, err := os.ReadDir(d.Path)
	if err != nil {
		return nil, fmt.Errorf("read the depot: %w", err)
	}
	files = slices.DeleteFunc(files, func(file fs.DirEntry) bool {
		return !file.IsDir() || file.Name() == privateDir || file.Name() == "lost+found"
	})
	all := make([]Entry, len(files))
	var readers sync.WaitGroup
	for first, count := 0, runtime.GOMAXPROCS(0); first < count; first++ {
		readers.Go(func() {
			for i := first; i < len(files); i += count {
				all[i] = readEntry(filepath.Join(d.Path, files[i].Name()))
			}
		})
	}
	readers.Wait()
	var entries, renamed []Entry
	for _, entry := range all {
		if entry.Allocation != nil && entry.Allocation.ID == filepath.Base(entry.Dir) {
			entries = append(entries, entry)
		} else {
			renamed = append(renamed, entry)
		}
	}
	return append(entries, renamed...), nil
}

func readEntry(dir string) Entry {
	entry := Entry{Dir: dir}
	snapshot, err := readRecord(filepath.Join(dir, snapshotFile), ParseSnapshot)
	if snapshot != nil {
		entry.Snapshot, entry.Allocation = snapshot, &snapshot.Allocation
		return entry
	}
	entry.Damage = err
	entry.Allocation, err = readRecord(filepath.Join(dir, allocationFile), parseAllocation)
	entry.Damage = errors.Join(entry.Damage, err)
	return entry
}

// IsEmpty reports whether the depot is known to hold no container's directory.
func (d *Depot) IsEmpty() bool {
	dirs, err := os.ReadDir(d.Path)
	return err == nil && !slices.ContainsFunc(dirs, func(dir fs.DirEntry) bool {
		_, noAllocation := os.Lstat(filepath.Join(d.Path, dir.Name(), allocationFile))
		_, noSnapshot := os.Lstat(filepath.Join(d.Path, dir.Name(), snapshotFile))
		return noAllocation == nil || noSnapshot == nil
	})
}
