// Package dispatch runs a request through hooks that it finds by reflection.
//
// For a request NetIn, the hooks are these methods, of which only Do is required:
//
//	BeforeNetIn(*proto.NetInRequest, *proto.NetInResponse) error
//	AroundNetIn(*proto.NetInRequest, *proto.NetInResponse, func() error) error
//	DoNetIn(*proto.NetInRequest, *proto.NetInResponse) error
//	AfterNetIn(*proto.NetInRequest, *proto.NetInResponse) error
//
// They run as Before, the before_net_in listeners, Around wrapping Do, the
// after_net_in listeners, After. The first error ends the run.
package dispatch

import (
	"fmt"
	"reflect"
	"runtime/debug"

	"github.com/warden/warden/proto"
)

// A Listener observes a request. It cannot fail it.
type Listener[H any] func(hooks H, req, res proto.Payload)

type route[H any] struct {
	methods       map[stage]reflect.Value
	before, after []Listener[H]
}

// A Table holds the hooks of the type H.
type Table[H any] struct {
	routes map[proto.Message_Type]*route[H]
}

// A Panic is the error of a request whose hook or listener panicked.
type Panic struct {
	Value string
	Stack []byte
}

func (p *Panic) Error() string { return "internal error: " + p.Value }

// Handles reports whether there are hooks for a type of request.
func (t *Table[H]) Handles(request proto.Message_Type) bool { return t.routes[request] != nil }

// Listen adds a listener to an event such as "after_net_in". It must not be
// called once requests are being dispatched.
func (t *Table[H]) Listen(event string, listener Listener[H]) error {
	for request, r := range t.routes {
		switch name := Name(request); event {
		case "before_" + name:
			r.before = append(r.before, listener)
			return nil
		case "after_" + name:
			r.after = append(r.after, listener)
			return nil
		}
	}
	return fmt.Errorf("listener for %s: no request has that event", event)
}

// Dispatch runs req through the hooks and returns the response that they filled in.
func (t *Table[H]) Dispatch(hooks H, req proto.Payload) (res proto.Payload, err error) {
	request, err := proto.TypeOf(req)
	if err != nil {
		return nil, err
	}
	r := t.routes[request]
	if r == nil {
		return nil, fmt.Errorf("%w %d", proto.ErrUnknownType, request)
	}
	if res, err = proto.NewResponse(request); err != nil {
		return nil, err
	}
	defer func() {
		if value := recover(); value != nil {
			res, err = nil, &Panic{Value: fmt.Sprint(value), Stack: debug.Stack()}
		}
	}()
	if err := r.run(hooks, req, res); err != nil {
		return nil, err
	}
	return res, nil
}

func (r *route[H]) run(hooks H, req, res proto.Payload) error {
	call := func(s stage, extra ...reflect.Value) error {
		method, ok := r.methods[s]
		if !ok {
			return nil
		}
		args := []reflect.Value{reflect.ValueOf(hooks), reflect.ValueOf(req), reflect.ValueOf(res)}
		err, _ := reflect.TypeAssert[error](method.Call(append(args, extra...))[0])
		return err
	}
	core := func() error { return call(do) }
	if _, wrapped := r.methods[around]; wrapped {
		next := reflect.ValueOf(core)
		core = func() error { return call(around, next) }
	}

	if err := call(before); err != nil {
		return err
	}
	for _, listener := range r.before {
		listener(hooks, req, res)
	}
	if err := core(); err != nil {
		return err
	}
	for _, listener := range r.after {
		listener(hooks, req, res)
	}
	return call(after)
}
