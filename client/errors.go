package client

import (
	"errors"
	"strings"
)

// Classes of refusal. The protocol has no error codes, so an [*Error] is in a
// class by how its text begins.
var (
	// ErrUnknownHandle means that no container has the handle.
	ErrUnknownHandle = errors.New("unknown handle")
	// ErrNoSuchJob means that the job never was, or that its result was delivered.
	ErrNoSuchJob = errors.New("no such job")
	// ErrHandleTaken means that a Create named the handle of another container.
	ErrHandleTaken = errors.New("handle is taken")
	// ErrWrongState means that the container is stopped or paused.
	ErrWrongState = errors.New("container is in the wrong state")
	// ErrNoPort means that the pool of host ports is empty.
	ErrNoPort = errors.New("no port available")
	// ErrNoNetwork means that the pool of networks is empty or lacks the one asked for.
	ErrNoNetwork = errors.New("no network available")
	// ErrUnsupported means that the client, the server or the container lacks a
	// feature. The text names it.
	ErrUnsupported = errors.New("unsupported feature")
	// ErrReadOnly means that the server may not change its depot.
	ErrReadOnly = errors.New("read-only")
)

// Failures of the transport. Each wraps its cause.
var (
	// ErrUnreachable means that no connection could be made, so nothing was sent.
	ErrUnreachable = errors.New("cannot reach the server")
	// ErrDisconnected means that the connection broke, as it does under a Link when
	// the server restarts. The request may or may not have taken effect.
	ErrDisconnected = errors.New("lost the connection to the server")
)

// An Error is a refusal by the server, or by the client on behalf of a server
// that would not understand the request.
type Error struct {
	// Message names the cause.
	Message string
	// Advice names the remedy. It may be empty.
	Advice string
}

// Error returns the message, without the advice.
func (e *Error) Error() string { return e.Message }

// Is reports whether the refusal is in the class target.
func (e *Error) Is(target error) bool {
	for _, c := range classes {
		if strings.HasPrefix(e.Message, c.prefix) {
			return target == c.class
		}
	}
	return false
}

// Only the beginning counts, since a handle or path further on can say anything.
var classes = []struct {
	prefix string
	class  error
}{
	{"unknown handle", ErrUnknownHandle},
	{"no such job", ErrNoSuchJob},
	{"container with handle: ", ErrHandleTaken},
	{"Container state must be ", ErrWrongState},
	{"no port available", ErrNoPort},
	{"Could not acquire network", ErrNoNetwork},
	{"unsupported feature", ErrUnsupported},
	{"read-only", ErrReadOnly},
}
