package app

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
)

// localFiles are a manager's copies of droplets.
type localFiles struct {
	// mu guards the rest. It is held during a download, so that instances which
	// start together share it.
	mu       sync.Mutex
	byDigest map[string]Source
	archives []*os.File
	// dir is the cache of a manager that was given none, once a URL has needed it.
	dir string
}

func (f *localFiles) directory() (_ string, err error) {
	if f.dir == "" {
		f.dir, err = os.MkdirTemp("", "warden-app-")
	}
	return f.dir, err
}

func (f *localFiles) add(digest string, source Source) {
	if f.byDigest == nil {
		f.byDigest = map[string]Source{}
	}
	f.byDigest[digest] = source
}

// write adds an archive. Its file has no name, so not even a kill leaves it behind.
func (f *localFiles) write(fill func(io.Writer) error) (digest string, err error) {
	file, err := os.CreateTemp("", "warden-droplet-")
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	if err = os.Remove(file.Name()); err == nil {
		err = fill(io.MultiWriter(file, hash))
	}
	if err != nil {
		_ = file.Close()
		return "", err
	}
	digest, f.archives = hex.EncodeToString(hash.Sum(nil)), append(f.archives, file)
	f.add(digest, Source{Location: fmt.Sprintf("/proc/self/fd/%d", file.Fd())})
	return digest, nil
}

func (f *localFiles) removeDirectory() error {
	dir := f.dir
	f.dir = ""
	return os.RemoveAll(dir)
}

func (f *localFiles) remove() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, file := range f.archives {
		err = errors.Join(err, file.Close())
	}
	f.archives, f.byDigest = nil, nil
	return errors.Join(err, f.removeDirectory())
}
