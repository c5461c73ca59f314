package initwire

// A Spool says how a job's output is stored. Init writes one file per stream
// and the server reads it, so output survives the server and costs it no memory.
type Spool uint8

const (
	// Keep stores the whole stream as a plain file.
	Keep Spool = iota
	// Tail stores a ring, in which new output overwrites the oldest.
	Tail
	// Flow stores a ring, and lets the job block once it is a Window ahead of
	// what the server has acknowledged.
	Flow
)

const (
	// Window is how much of a Flow stream may wait for a reader.
	Window = 8 << 20
	// MaxWrite is the most that init writes before it updates a ring's header.
	MaxWrite = 1 << 20
	// MaxBacklog is the most that init takes from a pipe when its job has ended,
	// whatever the window. Unprivileged processes cannot make a pipe hold more.
	MaxBacklog = 1 << 20

	// A ring's file begins with the length of the stream, as a little-endian
	// uint64 on a page of its own.
	ringHeader = 4096
	// replay is how much acknowledged output a Flow ring retains, for a client
	// whose connection broke with output in flight.
	replay = 2 << 20
)

// IsRing reports whether old output is overwritten.
func (s Spool) IsRing() bool { return s != Keep }

func (s Spool) capacity() uint64 {
	if s == Flow {
		return replay + Window + MaxBacklog + MaxWrite
	}
	return 3<<20 + MaxWrite
}

// Locate returns where in the file the stream's byte at offset lies, and how
// many of the n bytes from there on are contiguous.
func (s Spool) Locate(offset uint64, n int) (position int64, contiguous int) {
	if !s.IsRing() {
		return int64(offset), n
	}
	offset %= s.capacity()
	return int64(ringHeader + offset), int(min(uint64(n), s.capacity()-offset))
}

// Oldest returns the first offset that is intact while the header reads length,
// allowing for a write that is under way.
func (s Spool) Oldest(length uint64) uint64 {
	if !s.IsRing() {
		return 0
	}
	return length - min(length, s.capacity()-MaxWrite)
}
