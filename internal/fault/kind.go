package fault

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

// A Kind is a class of errors that a program can act on. It is also a target
// for [errors.Is].
type Kind string

// The kinds. Their values appear in wardenctl's JSON.
const (
	NotFound      Kind = "not_found"
	AlreadyExists Kind = "already_exists"
	// Invalid means that the request can never succeed as it is written.
	Invalid Kind = "invalid"
	// WrongState means that the subject must change first: it is stopped, paused or in use.
	WrongState Kind = "wrong_state"
	// Exhausted means that a pool, a disk or a stated limit is used up.
	Exhausted Kind = "exhausted"
	// Unavailable means that the same request may succeed later.
	Unavailable Kind = "unavailable"
	Unsupported Kind = "unsupported"
	Denied      Kind = "denied"
	Internal    Kind = "internal"
)

// A Subject is the sort of thing that an error is about. It is also a target
// for [errors.Is].
type Subject string

// The subjects. Their values travel in error responses.
const (
	Container Subject = "container"
	Job       Subject = "job"
	Image     Subject = "image"
	File      Subject = "file"
	Program   Subject = "program"
	Port      Subject = "port"
	Network   Subject = "network"
	Feature   Subject = "feature"
	Depot     Subject = "depot"
	Volume    Subject = "volume"
)

func (k Kind) Error() string    { return string(k) }
func (s Subject) Error() string { return string(s) }

// A Class is a kind of error together with its subject, which may be empty.
type Class struct {
	Kind    Kind
	Subject Subject
}

// Of returns the class of errors of this kind about a subject.
func (k Kind) Of(subject Subject) Class { return Class{k, subject} }

// Errorf is [Class.Errorf] with no subject.
func (k Kind) Errorf(format string, args ...any) error { return k.Of("").Errorf(format, args...) }

// New is [Class.New] with no subject.
func (k Kind) New(text, advice string) error { return k.Of("").New(text, advice) }

// Wrap is [Class.Wrap] with no subject.
func (k Kind) Wrap(err error) error { return k.Of("").Wrap(err) }

// Errorf is [fmt.Errorf] for an error of this class.
func (c Class) Errorf(format string, args ...any) error { return c.Wrap(fmt.Errorf(format, args...)) }

// New returns an error of this class with the given text and advice.
func (c Class) New(text, advice string) error { return c.Wrap(New(text, advice)) }

// Wrap puts err in this class and leaves its text unchanged. Nil stays nil.
func (c Class) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return &classified{err, c}
}

type classified struct {
	error
	class Class
}

func (c *classified) Unwrap() error { return c.error }

func (c *classified) Is(target error) bool {
	if s, ok := target.(*sentinel); ok {
		return (s.class.Kind == "" || s.class.Kind == c.class.Kind) && (s.class.Subject == "" || s.class.Subject == c.class.Subject)
	}
	return target == c.class.Kind || target == c.class.Subject
}

// Sentinel returns a target for [errors.Is] that matches every error of this
// class. An empty kind or subject matches any. It is itself of the class.
func (c Class) Sentinel(text string) error { return &sentinel{&classified{errors.New(text), c}} }

type sentinel struct{ *classified }

func (s *sentinel) Unwrap() error { return s.classified }

// ClassOf returns the outermost class that err was given. An error that has
// none is internal, unless it says that the host ran out of something.
func ClassOf(err error) Class {
	if c, ok := errors.AsType[*classified](err); ok {
		return c.class
	}
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOSPC, syscall.EDQUOT, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM:
		return Class{Kind: Exhausted}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return Class{Kind: Unavailable}
	}
	return Class{Kind: Internal}
}
