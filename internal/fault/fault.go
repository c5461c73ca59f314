// Package fault gives errors a kind and advice. An error's text names the cause
// and is often part of the protocol's contract. Its kind is for programs, and
// its advice names the remedy for people. Both travel beside the text.
package fault

import "errors"

type advised struct {
	error
	advice string
}

func (a advised) Unwrap() error { return a.error }

// Advise returns err with advice attached. The error's text is unchanged.
func Advise(err error, advice string) error { return advised{err, advice} }

// New returns an error with the given text and advice.
func New(text, advice string) error { return advised{errors.New(text), advice} }

// Advice returns the outermost advice attached to err, or "".
func Advice(err error) string {
	a, _ := errors.AsType[advised](err)
	return a.advice
}

// Line returns err and its advice as one line for people.
func Line(err error) string {
	if advice := Advice(err); advice != "" {
		return err.Error() + "; " + advice
	}
	return err.Error()
}
