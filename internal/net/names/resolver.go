package names

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/warden/warden/internal/net/hostname"
)

// A resolver serves the containers whose views it has been given.
type resolver struct {
	directory *directory
	// exchange asks the upstream servers.
	exchange func(*dns.Msg) (*dns.Msg, error)
	// open has the server open an answer's addresses.
	open func(Answer) error
	// clients belongs to the goroutine that sets and removes views.
	clients map[string]*client
}

// A client is a container that the resolver serves.
type client struct {
	scope     atomic.Pointer[scope]
	listeners *listeners
}

// A scope is a view in the form that lookups need.
type scope struct {
	*View
	hosts map[string]bool
}

func newScope(v *View) *scope {
	s := &scope{View: v, hosts: make(map[string]bool, len(v.Hosts))}
	for _, pattern := range v.Hosts {
		s.hosts[pattern] = true
	}
	return s
}

// opens reports whether name is among the view's hosts. Any other spelling of a
// label, such as an escaped dot, could pass for a name that it is not.
func (s *scope) opens(name string) bool {
	if _, err := hostname.Parse(name); err != nil {
		return false
	}
	for pattern := range hostname.Patterns(name) {
		if s.hosts[pattern] {
			return true
		}
	}
	return false
}

// apply fills the directory before it listens. A new resolver takes queries from
// the old one at once, and must not deny a member that it has yet to hear of.
func (r *resolver) apply(change Change) (err error) {
	var added []*View
	for _, v := range change.Set {
		if c := r.clients[v.ID]; c != nil {
			r.directory.replace(c.scope.Swap(newScope(v)).View, v)
		} else {
			r.directory.replace(nil, v)
			added = append(added, v)
		}
	}
	for _, v := range added {
		err = errors.Join(err, r.serve(v))
	}
	r.remove(change.Remove)
	return err
}

func (r *resolver) serve(v *View) (err error) {
	c := &client{}
	c.scope.Store(newScope(v))
	if c.listeners, err = listen(v, func(query *dns.Msg) *dns.Msg { return r.answer(c.scope.Load(), query) }); err != nil {
		r.directory.replace(v, nil)
		return fmt.Errorf("listen for the queries of container %s: %w", v.ID, err)
	}
	r.clients[v.ID] = c
	return nil
}

func (r *resolver) remove(id string) {
	if c := r.clients[id]; c != nil {
		delete(r.clients, id)
		r.directory.replace(c.scope.Load().View, nil)
		c.listeners.close()
	}
}
