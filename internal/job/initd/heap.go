package initd

import (
	"runtime"
	"runtime/debug"
)

const (
	// maxGarbage is how far the heap may grow between collections.
	maxGarbage = 256 << 10
	// wakeCost is a generous guess at what handling an event allocates.
	wakeCost = 512
)

func tuneHeap() {
	runtime.MemProfileRate = 0
	debug.SetGCPercent(-1)
	// With no goal at all the runtime expects a huge heap, and moves its
	// metadata to a huge page: 2 MiB more.
	debug.SetMemoryLimit(64 << 20)
}

// A heap collects garbage when init has made some. The runtime's own pacing
// would let 4 MiB pile up, and wake an idle init every two minutes.
type heap struct {
	guess int    // bytes that may have been allocated since the last look
	live  uint64 // bytes in use after the last collection
}

// spend notes that about this many bytes have been allocated.
func (h *heap) spend(bytes int) {
	if h.guess += bytes; h.guess >= maxGarbage/2 {
		h.guess = 0
		h.collect()
	}
}

// stats is too big for a small stack.
var stats runtime.MemStats

func (h *heap) collect() {
	if runtime.ReadMemStats(&stats); stats.HeapAlloc < h.live+maxGarbage {
		return
	}
	debug.FreeOSMemory()
	runtime.ReadMemStats(&stats)
	h.live = stats.HeapAlloc
}
