package supervisor

import (
	"syscall"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/outcome"
	"github.com/warden/warden/proto"
)

// An Exit is how a job ended.
type Exit struct {
	// Code is the exit code, unless Signal is set.
	Code           uint32 `json:"code"`
	Signal         uint32 `json:"signal,omitempty"`
	TimedOut       bool   `json:"timed_out,omitempty"`
	OutputExceeded bool   `json:"output_exceeded,omitempty"`
	// Lost means that the job went down with init.
	Lost bool `json:"lost,omitempty"`
	// OutOfMemory means that the job was killed in a container that had run out of memory.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
}

// Status returns the exit status of Link, Run and Stream.
func (e Exit) Status() uint32 {
	if e.Signal != 0 || e.TimedOut || e.OutputExceeded || e.Lost {
		return 255
	}
	return e.Code
}

// killed reports whether the job ended as a lack of memory ends one: by the
// kernel's KILL or by the TERM of the Stop that follows. A shell whose child was
// hit exits with 128 plus the signal.
func (e Exit) killed() bool {
	for _, signal := range []uint32{uint32(syscall.SIGKILL), uint32(syscall.SIGTERM)} {
		if e.Signal == signal || e.Code == 128+signal {
			return !e.TimedOut && !e.OutputExceeded
		}
	}
	return e.Lost
}

// ToWire returns the exit as a message for a peer with the given features.
func (e Exit) ToWire(features compat.Features) *proto.ExitStatus {
	status := &proto.ExitStatus{TimedOut: &e.TimedOut}
	if e.Signal != 0 {
		status.Signal = &e.Signal
	} else {
		status.Code = new(e.Status())
	}
	if !features.Has(feature.JobDetails) {
		return status
	}
	switch outcome.Complete(status); {
	case e.TimedOut:
	case e.OutputExceeded:
		status.Outcome = proto.ExitStatus_OUTPUT_LIMIT.Enum()
	case e.OutOfMemory:
		status.Outcome = proto.ExitStatus_OUT_OF_MEMORY.Enum()
	case e.Lost:
		status.Outcome = proto.ExitStatus_LOST.Enum()
	}
	return status
}

// Details is ToWire for the messages that have an exit only with job-details.
func (e Exit) Details(features compat.Features) *proto.ExitStatus {
	if !features.Has(feature.JobDetails) {
		return nil
	}
	return e.ToWire(features)
}
