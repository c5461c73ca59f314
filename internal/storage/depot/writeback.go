package depot

import (
	"sync"
	"time"

	"github.com/warden/warden/internal/atomicfile"
)

const writebackDelay = time.Second

// A writeback syncs records a moment after they were written. It is for containers
// that a power cut ends anyway. No request should wait for the disk on their behalf,
// but the next server should still be able to name them in its log.
type writeback struct {
	mu      sync.Mutex
	pending map[string]bool
}

func (w *writeback) add(path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending == nil {
		w.pending = map[string]bool{}
		time.AfterFunc(writebackDelay, w.flush)
	}
	w.pending[path] = true
}

func (w *writeback) flush() {
	w.mu.Lock()
	paths := w.pending
	w.pending = nil
	w.mu.Unlock()
	for path := range paths {
		_ = atomicfile.SyncPath(path) // The container may be gone by now.
	}
}
