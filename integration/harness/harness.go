// Package harness runs Warden's programs on throwaway hosts, for this
// repository's tests, benchmarks and demonstrations. Its API is not stable.
//
//	h := harness.Start(t, harness.Set("network.mtu", 1400))
//	c := h.Create(nil)
//	if got := c.Output("cat /sys/class/net/*/mtu"); ...
//
// A method that returns no error fails the test instead, so call it only from
// the test's goroutine. When the test ends, the host's containers are destroyed,
// its server is drained, and anything left on the host fails the test.
package harness

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/internal/testing/testhost"
)

// TB is the part of testing.TB that the harness needs.
type TB interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Main is a package's TestMain. It builds the programs and runs the tests of m,
// a *testing.M, in the confinement of testhost.Enter.
func Main(m interface{ Run() int }) {
	testhost.Enter(installPrograms)
	os.Exit(m.Run())
}

// Program is Main for a program that is not a test. It runs body and then the
// clean-ups, and exits with status 1 if either failed. Whatever main does before
// it is done three times, so parse flags there and no more.
func Program(body func(t TB)) {
	testhost.Enter(installPrograms)
	if !Scope(body) {
		os.Exit(1)
	}
	os.Exit(0)
}

// Scope runs body and its clean-ups as a subtest would, and reports whether
// they passed. It lets a Program be rid of one host before it starts the next.
func Scope(body func(t TB)) bool {
	s := new(scope)
	for next := func() { body(s) }; next != nil; next = s.pop() {
		var wg sync.WaitGroup
		wg.Go(next) // Fatalf ends the goroutine.
		wg.Wait()
	}
	return !s.Failed()
}

// scope is a TB that reports to standard error.
type scope struct {
	failed   atomic.Bool
	mu       sync.Mutex // guards cleanups
	cleanups []func()
}

func (*scope) Helper()                         {}
func (*scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (s *scope) Failed() bool                  { return s.failed.Load() }

func (s *scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) pop() (last func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.cleanups); n > 0 {
		last, s.cleanups = s.cleanups[n-1], s.cleanups[:n-1]
	}
	return last
}

// InGuest reports whether this is the QEMU guest of make test-vm, which has
// cgroup v2 and project quotas and is some twenty times slower.
func InGuest() bool { return os.Getenv("WARDEN_TEST_GUEST") != "" }

// CgroupV2 reports whether the machine runs cgroup v2 alone.
func CgroupV2() bool { return testhost.Unified() }

// Patience is how long to wait for something that should happen at once.
func Patience() time.Duration {
	if InGuest() {
		return 3 * time.Minute
	}
	return time.Minute
}

// Eventually waits until check returns nil. It fails the test with check's last
// error once Patience runs out.
func Eventually(t TB, check func() error) {
	t.Helper()
	if err := poll(Patience(), check); err != nil {
		t.Fatalf("after %v: %v", Patience(), err)
	}
}

// WaitFor is Eventually for a condition, which what describes.
func WaitFor(t TB, what string, condition func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if !condition() {
			return errors.New("still waiting for " + what)
		}
		return nil
	})
}

// poll retries check at an interval that grows with the time spent.
func poll(limit time.Duration, check func() error) error {
	for start := time.Now(); ; {
		err := check()
		spent := time.Since(start)
		if err == nil || spent > limit {
			return err
		}
		time.Sleep(min(2*time.Millisecond+spent/10, 250*time.Millisecond))
	}
}

func must(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
