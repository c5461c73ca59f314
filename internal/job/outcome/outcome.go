// Package outcome derives the code and the outcome of an ended job from what a
// server without the feature job-details says of it.
package outcome

import "github.com/warden/warden/proto"

const (
	// timedOutCode is the status of timeout(1).
	timedOutCode = 124
	// signaledCode is what shells add to the number of a signal.
	signaledCode = 128
	// killedStatus is what the original protocol gives for every end but an exit.
	killedStatus = 255
)

// Complete fills in the code and the outcome of an exit that has no outcome yet.
func Complete(exit *proto.ExitStatus) {
	switch {
	case exit == nil || exit.Outcome != nil:
	case exit.GetTimedOut():
		exit.Outcome, exit.Code = proto.ExitStatus_TIMED_OUT.Enum(), new(uint32(timedOutCode))
	case exit.Signal != nil:
		exit.Outcome, exit.Code = proto.ExitStatus_SIGNALED.Enum(), new(signaledCode+exit.GetSignal())
	default:
		exit.Outcome = proto.ExitStatus_EXITED.Enum()
	}
}

// FromStatus returns what the exit_status of Link, Run or Stream tells.
func FromStatus(status uint32) *proto.ExitStatus {
	if status == killedStatus {
		return &proto.ExitStatus{Code: &status, Outcome: proto.ExitStatus_UNKNOWN.Enum()}
	}
	return &proto.ExitStatus{Code: &status, Outcome: proto.ExitStatus_EXITED.Enum()}
}
