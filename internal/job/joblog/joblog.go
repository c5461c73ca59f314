// Package joblog passes a job's output on to readers of its log sockets and to
// syslog. Each reads the spool at its own pace, so none can hold the job up.
package joblog

import "context"

// A Source is one stream of a job's output.
type Source interface {
	// Length returns how many bytes the job has written so far.
	Length() (uint64, error)
	// Follow emits the stream from an offset until the job has ended. It skips
	// what is no longer kept. data is valid only during the call.
	Follow(ctx context.Context, from uint64, emit func(offset uint64, data []byte) error) error
}
