// Package appfiles keeps the files that clients store for apps, such as their
// definitions and droplets, and a lock for each app. It reads none of the files.
package appfiles

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
)

const (
	maxRead  = 1 << 20
	maxFiles = 16
	maxName  = 128
	// fileCost is charged beyond a file's size, so that a quota also bounds their number.
	fileCost = 1 << 20

	// The prefix keeps "." and ".." harmless as names. No name has the suffix.
	prefix, unfinished = "_", "~"
)

// The length is checked apart, since a counted repeat is slow to compile and each
// start of a container runs the initializers.
var validName = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)

// A Store has a directory for each app. It is safe for concurrent use.
type Store struct {
	dir    string
	quotas *quota.Ledger
	admit  func() error
	locks  locks

	mu      sync.Mutex // guards charges, and keeps the files in step with them
	charges map[string]*quota.Charge
}

// New returns a store that asks admit before each write.
func New(dir string, quotas *quota.Ledger, admit func() error) *Store {
	return &Store{dir: dir, quotas: quotas, admit: admit, charges: map[string]*quota.Charge{}}
}

// Recover drops the writes that a crash cut short, and charges the rest.
func (s *Store) Recover() error {
	apps, err := s.Apps()
	for _, app := range apps {
		err = errors.Join(err, s.remove(app, func(entry string) bool { return strings.HasSuffix(entry, unfinished) }))
	}
	return err
}

func checkNames(app string, files ...string) error {
	plain, _ := owner.Cut(app)
	for _, name := range append([]string{plain}, files...) {
		if len(name) > maxName || !validName.MatchString(name) {
			return fault.Invalid.Errorf(`%.200q is no name for an app or its file: want up to %d letters, digits, "_", "." and "-"`, name, maxName)
		}
	}
	return nil
}

func (s *Store) dirOf(app string) string { return filepath.Join(s.dir, prefix+app) }

// Apps returns the apps that have files, in order.
func (s *Store) Apps() (apps []string, err error) {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if app, ours := strings.CutPrefix(entry.Name(), prefix); ours && checkNames(app) == nil {
			apps = append(apps, app)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return apps, err
}

// Read returns a piece of a file, and whether more follows.
func (s *Store) Read(app, name string, offset uint64) (data []byte, more bool, err error) {
	if err := checkNames(app, name); err != nil {
		return nil, false, err
	}
	file, err := os.Open(filepath.Join(s.dirOf(app), prefix+name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, fault.NotFound.Of(fault.File).Errorf("the app has no file %s", name)
	} else if err != nil {
		return nil, false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || offset >= uint64(info.Size()) {
		return nil, false, err
	}
	left := uint64(info.Size()) - offset
	data = make([]byte, min(left, maxRead))
	_, err = io.ReadFull(io.NewSectionReader(file, int64(offset), int64(len(data))), data)
	return data, left > maxRead, err
}

// Write adds a piece to a file's next content, which begins anew at offset 0.
// Unless more follows, that content replaces the file and outlasts a power cut.
func (s *Store) Write(app, name string, offset uint64, data []byte, more bool) error {
	if err := checkNames(app, name); err != nil {
		return err
	}
	if err := s.admit(); err != nil {
		return err
	}
	path := filepath.Join(s.dirOf(app), prefix+name)
	err := s.append(app, path+unfinished, offset, data)
	if err == nil && !more {
		err = s.publish(app, path)
	}
	if err != nil {
		_ = s.remove(app, func(entry string) bool { return entry == prefix+name+unfinished }) // Recover tries again.
		return fmt.Errorf("store the app's file %s: %w", name, err)
	}
	return nil
}

func (s *Store) append(app, path string, offset uint64, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	files, used := s.usage(app)
	used += uint64(len(data))
	if offset == 0 {
		used += fileCost
		if _, absent := os.Lstat(strings.TrimSuffix(path, unfinished)); absent != nil && files >= maxFiles {
			return fault.Exhausted.Of(fault.File).Errorf("an app can have %d files", maxFiles)
		}
	} else if info, err := os.Stat(path); err != nil || uint64(info.Size()) != offset {
		return fault.Invalid.Of(fault.File).Errorf("no earlier piece ends at offset %d", offset)
	}
	if err := s.chargeOf(app).Raise(quota.Amounts{quota.Disk: used}); err != nil {
		return err
	}
	if err := os.MkdirAll(s.dirOf(app), 0o700); err != nil {
		return err
	}
	flags := os.O_WRONLY | os.O_APPEND
	if offset == 0 {
		flags |= os.O_CREATE | os.O_TRUNC
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// publish syncs without the lock, since a droplet can be large.
func (s *Store) publish(app, path string) error {
	if err := atomicfile.SyncPath(path + unfinished); err != nil {
		return err
	}
	s.mu.Lock()
	err := os.Rename(path+unfinished, path)
	s.settle(app)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return errors.Join(atomicfile.SyncPath(s.dirOf(app)), atomicfile.SyncPath(s.dir), atomicfile.SyncPath(filepath.Dir(s.dir)))
}

// Remove deletes all of an app's files but those in keep.
func (s *Store) Remove(app string, keep []string) error {
	if err := checkNames(app, keep...); err != nil {
		return err
	}
	return s.remove(app, func(entry string) bool { return !slices.Contains(keep, strings.TrimPrefix(entry, prefix)) })
}

func (s *Store) remove(app string, chosen func(entry string) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.settle(app)
	entries, err := os.ReadDir(s.dirOf(app))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if chosen(entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(s.dirOf(app), entry.Name())))
		}
	}
	return err
}

// settle charges what an app has, and forgets one that has nothing. s.mu must be held.
func (s *Store) settle(app string) {
	if files, used := s.usage(app); files > 0 {
		s.chargeOf(app).Set(quota.Amounts{quota.Disk: used})
		return
	}
	_ = os.Remove(s.dirOf(app)) // It may never have been made.
	s.charges[app].Release()
	delete(s.charges, app)
}

func (s *Store) usage(app string) (files int, bytes uint64) {
	entries, _ := os.ReadDir(s.dirOf(app)) // An app need not have a directory.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			bytes += uint64(info.Size()) + fileCost
		}
	}
	return len(entries), bytes
}

func (s *Store) chargeOf(app string) *quota.Charge {
	if _, open := s.charges[app]; !open {
		s.charges[app] = s.quotas.Open(owner.Of(app))
	}
	return s.charges[app]
}
