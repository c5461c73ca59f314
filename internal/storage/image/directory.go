package image

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"reflect"

	"golang.org/x/sys/unix"
)

// view calls look with the index, under the lock.
func (s *Store) view(look func(*index)) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index == nil {
		if s.index, err = readIndex(s.dir); err != nil {
			return err
		}
	}
	look(s.index)
	return nil
}

// change edits a copy of the index under the lock, stores it, and deletes the
// layers that are no longer needed.
func (s *Store) change(edit func(*index) error) error {
	var trash []string
	var changeErr error
	err := s.view(func(old *index) {
		x := old.clone()
		if changeErr = edit(x); changeErr == nil && !reflect.DeepEqual(x, old) {
			changeErr = x.write(s.dir)
		}
		if changeErr == nil {
			s.index = x
			trash, changeErr = s.discardLayers()
		}
	})
	for _, dir := range trash { // This is slow, so the lock is not held.
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return errors.Join(err, changeErr)
}

// discardLayers moves unneeded layers under tmp/, so that none is ever seen half deleted.
func (s *Store) discardLayers() (trash []string, err error) {
	named := s.index.layers()
	stored, _ := os.ReadDir(filepath.Join(s.dir, "layers"))
	for _, entry := range stored {
		if named[entry.Name()] || s.pulling[entry.Name()] > 0 {
			continue
		}
		dir := filepath.Join(s.tmpDir(), rand.Text())
		if err := errors.Join(s.makeDirs(), os.Rename(s.layerDir(entry.Name()), dir)); err != nil {
			return trash, err
		}
		trash = append(trash, dir)
		s.charges[entry.Name()].Release()
		delete(s.charges, entry.Name())
	}
	return trash, nil
}

func (s *Store) layerDir(id string) string { return filepath.Join(s.dir, "layers", id) }

func (s *Store) layerFiles(id string) string { return filepath.Join(s.layerDir(id), layerFiles) }

// tempFile returns a file without a name, which is gone once it is closed.
func (s *Store) tempFile() (*os.File, error) {
	return os.OpenFile(s.tmpDir(), os.O_RDWR|unix.O_TMPFILE, 0o600)
}

func (s *Store) tmpDir() string { return filepath.Join(s.dir, "tmp") }

// makeDirs keeps the host's users away from images' setuid programs.
func (s *Store) makeDirs() error {
	return errors.Join(os.MkdirAll(s.tmpDir(), 0o700), os.MkdirAll(filepath.Join(s.dir, "layers"), 0o700))
}
