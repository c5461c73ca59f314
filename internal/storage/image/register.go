package image

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// syncLayers makes layers durable before the index names them. One syncfs costs
// far less than an fsync for each file. Until then a power cut may damage a
// layer, but Sweep deletes every layer that the index does not name.
func (s *Store) syncLayers(ctx context.Context, filesystem *os.File, ids []string) error {
	durable := false
	if err := s.view(func(x *index) { durable = x.layers()[ids[len(ids)-1]] }); err != nil || durable {
		return err
	}
	fd, err := unix.FcntlInt(filesystem.Fd(), unix.F_DUPFD_CLOEXEC, 0) // The call may outlive its caller.
	if err != nil {
		return err
	}
	_, err = interruptibly(ctx, func() (struct{}, error) {
		defer unix.Close(fd)
		return struct{}{}, unix.Syncfs(fd)
	})
	return err
}

// interruptibly returns when ctx ends, and leaves a call that cannot be
// cancelled to finish by itself.
func interruptibly[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
}

// hold keeps layers from being discarded until the returned function is called.
func (s *Store) hold(ids []string) func() {
	add := func(n int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, id := range ids {
			if s.pulling[id] += n; s.pulling[id] == 0 {
				delete(s.pulling, id)
			}
		}
	}
	add(1)
	return func() {
		add(-1)
		_ = s.change(func(*index) error { return nil }) // If this fails, the next change discards them.
	}
}

// register names an image in the index, and returns it with one user added.
func (s *Store) register(ref reference, digest string, r record) (img Image, err error) {
	counted := false
	err = s.change(func(x *index) error {
		previous, n := x.Names[ref.key], name{ref.text, digest, r.PulledAt}
		x.put(digest, r)
		x.Names[ref.key] = n
		img, counted = s.image(n, x.Images[digest]), true
		s.users[img.version]++
		s.dropIfUnneeded(x, digest)
		s.dropIfUnneeded(x, previous.Digest)
		return nil
	})
	if err != nil && counted {
		s.releaser(img)()
	}
	return img, err
}
