package image

import "time"

const reportInterval = 100 * time.Millisecond

// Progress says how much of a layer has arrived. Done reaches Total only when
// the layer is unpacked.
type Progress struct {
	Layer       string
	Done, Total uint64
	// Cached says that the store had the layer already.
	Cached bool
}

// A meter reports one layer's progress. It counts what is written to it.
type meter struct {
	progress Progress
	report   func(Progress)
	reported time.Time
}

func (m *meter) Write(b []byte) (int, error) {
	m.add(int64(len(b)))
	return len(b), nil
}

func (m *meter) add(n int64) {
	m.progress.Done += uint64(n)
	if time.Since(m.reported) >= reportInterval && m.progress.Done < m.progress.Total {
		m.report(m.progress)
		m.reported = time.Now()
	}
}

func (m *meter) finish(cached bool) {
	m.progress.Done, m.progress.Cached = m.progress.Total, cached
	m.report(m.progress)
}
