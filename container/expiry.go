package container

import (
	"errors"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// AroundSetExpiry keeps other changes out, and waits for an expiry that is being
// carried out. So one that the reply says is replaced has no effect afterwards.
func (h hooks) AroundSetExpiry(_ *proto.SetExpiryRequest, _ *proto.SetExpiryResponse, next func() error) error {
	h.c.expiring.Lock()
	defer h.c.expiring.Unlock()
	return h.c.exclusively(next)
}

// DoSetExpiry sets, removes or reads the expiry.
func (h hooks) DoSetExpiry(req *proto.SetExpiryRequest, res *proto.SetExpiryResponse) (err error) {
	old := h.c.snapshot().Expiry
	next := old
	if req.GetNever() {
		next = depot.Expiry{}
	} else if req.Expiry != nil {
		if next, err = parseExpiry(req.GetExpiry()); err != nil {
			return err
		}
	}
	if res.Expiry = expiryToWire(next); next == old {
		return nil
	}
	return h.c.change(func(s *depot.Settings) { s.Expiry = next })
}

func parseExpiry(wire *proto.Expiry) (depot.Expiry, error) {
	if wire == nil {
		return depot.Expiry{}, nil
	}
	// Seconds, or a duration, would be a time in 1970 and destroy the container at once.
	if at := time.UnixMilli(wire.GetTimeMs()); at.Year() < 2000 || at.Year() > 9999 {
		return depot.Expiry{}, fault.Invalid.Errorf("the expiry %d is not a Unix time in milliseconds", wire.GetTimeMs())
	}
	if _, known := proto.Expiry_Action_name[int32(wire.GetAction())]; !known {
		return depot.Expiry{}, fault.Invalid.Errorf("the expiry's action %d is unknown", wire.GetAction())
	}
	return depot.Expiry{TimeMillis: wire.GetTimeMs(), Action: wire.GetAction().String()}, nil
}

func expiryToWire(e depot.Expiry) *proto.Expiry {
	if e == (depot.Expiry{}) {
		return nil
	}
	return &proto.Expiry{TimeMs: &e.TimeMillis, Action: new(proto.Expiry_Action(proto.Expiry_Action_value[e.Action]))}
}

// Expiry returns when [Container.Expire] has work to do, or the zero time.
func (c Container) Expiry() time.Time {
	if e := c.c.snapshot().Expiry; e != (depot.Expiry{}) {
		return time.UnixMilli(e.TimeMillis)
	}
	return time.Time{}
}

// Expire carries out the container's expiry if it is due. The record of it goes
// last, so after a failure or a crash it is due again.
func (c Container) Expire() error {
	c.c.expiring.Lock()
	defer c.c.expiring.Unlock()
	if at := c.Expiry(); at.IsZero() || time.Until(at) > 0 || c.Destroyed() {
		return nil
	}
	handle, action := new(c.Handle()), expiryToWire(c.c.snapshot().Expiry).GetAction()
	c.c.host.log.Info("the container has expired", "handle", *handle, "action", action)
	var err error
	if action != proto.Expiry_PAUSE {
		c.c.note(stopForGood)
		_, err = c.c.dispatch(nil, &proto.StopRequest{Handle: handle, Kill: new(true)})
	} else if _, err = c.c.dispatch(nil, &proto.PauseRequest{Handle: handle}); errors.Is(err, fault.WrongState) {
		err = nil // It is stopped.
	}
	if action == proto.Expiry_DESTROY {
		_, err = c.c.dispatch(nil, &proto.DestroyRequest{Handle: handle})
	}
	if err != nil || action == proto.Expiry_DESTROY {
		return err
	}
	return c.c.exclusively(func() error { return c.c.change(func(s *depot.Settings) { s.Expiry = depot.Expiry{} }) })
}
