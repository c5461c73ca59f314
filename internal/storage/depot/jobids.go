package depot

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"sync"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
)

// jobIDBlock is how many ids one write reserves. A restart skips the rest of a block.
const jobIDBlock = 1000

// JobIDs hands out ids that no earlier server on the depot has used, until 32
// bits run out and they start again.
type JobIDs struct {
	depot *Depot
	path  string

	mu             sync.Mutex // guards the fields below and the file
	last, reserved uint32
}

// JobIDs reads how far the ids have got.
func (d *Depot) JobIDs() (*JobIDs, error) {
	ids := &JobIDs{depot: d, path: d.Private("job-ids")}
	reserved, err := readRecord(ids.path, func(data []byte) (*uint32, error) {
		n := new(uint32)
		return n, json.Unmarshal(data, n)
	})
	if err != nil {
		return nil, fault.Advise(err, "write into it a number above every job id in use")
	}
	if reserved != nil {
		ids.last, ids.reserved = *reserved, *reserved
	}
	return ids, nil
}

// Next returns a new id.
func (ids *JobIDs) Next() (uint32, error) {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	if ids.last == ids.reserved {
		from := ids.last
		if from > math.MaxUint32-jobIDBlock {
			from = 0
		}
		if err := ids.depot.writeRecord(ids.path, strconv.AppendUint(nil, uint64(from+jobIDBlock), 10), atomicfile.SyncAll); err != nil {
			return 0, fmt.Errorf("reserve job ids: %w", err)
		}
		ids.last, ids.reserved = from, from+jobIDBlock
	}
	ids.last++
	return ids.last, nil
}
