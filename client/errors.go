package client

import (
	"errors"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// The kinds of error. [errors.Is] matches a refusal against the one of its code.
var (
	// ErrNotFound means that something which the request names does not exist.
	ErrNotFound = ofKind(fault.NotFound, "not found")
	// ErrAlreadyExists means that a name or a port is taken.
	ErrAlreadyExists = ofKind(fault.AlreadyExists, "already exists")
	// ErrInvalid means that the request can never succeed as it is written.
	ErrInvalid = ofKind(fault.Invalid, "invalid request")
	// ErrWrongState means that the subject must change first, as when a container
	// is stopped or paused, or an image is in use.
	ErrWrongState = ofKind(fault.WrongState, "container is in the wrong state")
	// ErrExhausted means that a pool, a disk or a stated limit is used up.
	ErrExhausted = ofKind(fault.Exhausted, "exhausted")
	// ErrUnavailable means that the same request may succeed later.
	ErrUnavailable = ofKind(fault.Unavailable, "unavailable")
	// ErrUnsupported means that the client, the server, its host or the container
	// lacks a feature. The text names it.
	ErrUnsupported = ofKind(fault.Unsupported, "unsupported feature")
	// ErrDenied means that the request is not permitted.
	ErrDenied = ofKind(fault.Denied, "denied")
	// ErrInternal means that the server failed for any other reason.
	ErrInternal = ofKind(fault.Internal, "internal error")
)

// The subjects of errors. [errors.Is] matches a refusal against the one that it
// is about, if any. A missing image is both [ErrNotFound] and ErrAboutImage.
var (
	ErrAboutContainer = about(fault.Container)
	ErrAboutJob       = about(fault.Job)
	ErrAboutImage     = about(fault.Image)
	ErrAboutFile      = about(fault.File)
	ErrAboutProgram   = about(fault.Program)
	ErrAboutPort      = about(fault.Port)
	ErrAboutNetwork   = about(fault.Network)
	ErrAboutFeature   = about(fault.Feature)
	ErrAboutDepot     = about(fault.Depot)
	ErrAboutVolume    = about(fault.Volume)
)

// Common pairs of a kind and a subject.
var (
	// ErrUnknownHandle means that no container has the handle, or that the one
	// that has it lacks the id given to [Client.WithContainerID].
	ErrUnknownHandle = fault.NotFound.Of(fault.Container).Sentinel("unknown handle")
	// ErrNoSuchJob means that the job never existed, or that its result was delivered.
	ErrNoSuchJob = fault.NotFound.Of(fault.Job).Sentinel("no such job")
	// ErrHandleTaken means that a Create named the handle of another container.
	ErrHandleTaken = fault.AlreadyExists.Of(fault.Container).Sentinel("handle is taken")
	// ErrNoPort means that the pool of host ports is empty.
	ErrNoPort = fault.Exhausted.Of(fault.Port).Sentinel("no port available")
	// ErrNoNetwork means that the pool of networks is empty or lacks the one asked for.
	ErrNoNetwork = fault.Exhausted.Of(fault.Network).Sentinel("no network available")
	// ErrReadOnly means that the server may not change its depot.
	ErrReadOnly = fault.Denied.Of(fault.Depot).Sentinel("read-only")
)

// Failures of the transport. Each wraps its cause, and is also [ErrUnavailable].
var (
	// ErrUnreachable means that no connection could be made, so nothing was sent.
	ErrUnreachable = fault.Unavailable.Errorf("cannot reach the server")
	// ErrDisconnected means that the connection broke, as it does under a Link when
	// the server restarts. The request may or may not have taken effect.
	ErrDisconnected = fault.Unavailable.Errorf("lost the connection to the server")
)

func ofKind(kind fault.Kind, text string) error { return kind.Of("").Sentinel(text) }

func about(subject fault.Subject) error {
	return fault.Class{Subject: subject}.Sentinel("about the " + string(subject))
}

// An Error is a refusal by the server, or by the client on behalf of a server
// that would not understand the request.
type Error struct {
	// Message names the cause.
	Message string
	// Advice names the remedy. It may be empty.
	Advice string
	// Code and Subject are spelled as in the protocol, such as "not_found" and
	// "image". Subject may be empty. If the server sends no codes, the client infers
	// them for the refusals that it knows, and calls the others "internal".
	Code, Subject string
}

func newError(message, advice, code, subject string) *Error {
	e := &Error{Message: message, Advice: advice, Code: code, Subject: subject}
	class := e.class()
	e.Code, e.Subject = string(class.Kind), string(class.Subject)
	return e
}

// EntryError returns the [*Error] in an entry of a BulkInfo, or nil if it has none.
func EntryError(entry *proto.BulkInfoResponse_Entry) error {
	if entry.GetError() == "" {
		return nil
	}
	return newError(entry.GetError(), "", entry.GetErrorCode(), entry.GetErrorSubject())
}

// Error returns the message, without the advice.
func (e *Error) Error() string { return e.Message }

// Is reports whether target is the refusal's kind, its subject, or the two together.
func (e *Error) Is(target error) bool { return errors.Is(e.fault(), target) }

// As lets Warden's own packages read the refusal's kind, subject and advice as
// they do those of their own errors.
func (e *Error) As(target any) bool { return errors.As(e.fault(), target) }

func (e *Error) fault() error { return e.class().New(e.Message, e.Advice) }

func (e *Error) class() fault.Class {
	if e.Code == "" {
		return classOfText(e.Message)
	}
	return fault.Kind(e.Code).Of(fault.Subject(e.Subject))
}
