package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/initwire"
)

// A RestartPolicy says when a main process runs again.
type RestartPolicy = initwire.Restart

// The restart policies.
const (
	RestartNever     = initwire.RestartNever
	RestartOnFailure = initwire.RestartOnFailure
	RestartAlways    = initwire.RestartAlways
)

// Docker's defaults for a health check.
const (
	defaultInterval      = 30 * time.Second
	defaultCheckTimeout  = 30 * time.Second
	defaultStartInterval = 5 * time.Second
	defaultRetries       = 3
)

// maxHealthPath keeps a request within what a new socket takes in one write.
const maxHealthPath = 2048

// A Service says how init supervises a container's main process. The process is
// one job through all its runs, and the job ends when the process has for good.
type Service struct {
	Restart RestartPolicy
	// MaxRestarts is 0 for no limit.
	MaxRestarts uint32
	// StopSignal is 0 for TERM.
	StopSignal uint32
	// Health is nil for no check.
	Health *HealthCheck
	// AwaitReader has the process wait a while for a follower that has yet to come,
	// or to come back.
	AwaitReader bool
}

// A HealthCheck is a command or a connection. A zero stands for Docker's default.
type HealthCheck struct {
	// Argv runs as the process's user, with its environment and directory.
	Argv []string
	// Address, if valid, is connected to from inside the container instead. With a
	// Path, a GET of that must be answered with a 2xx.
	Address netip.AddrPort
	Path    string
	// EndAfter, unless 0, is how many failures in a row end the run as a failed one:
	// by the stop signal, and KILL 10 s later.
	EndAfter                                      uint32
	Interval, Timeout, StartPeriod, StartInterval time.Duration
	Retries                                       uint32
}

func (v *Service) checkArgv() []string {
	if v == nil || v.Health == nil {
		return nil
	}
	h := v.Health
	switch {
	case !h.Address.IsValid():
		return h.Argv
	case h.Path == "":
		return []string{""}
	}
	return []string{"GET " + h.Path + " HTTP/1.1\r\nHost: " + h.Address.String() + "\r\nUser-Agent: warden-init\r\nAccept: */*\r\nConnection: close\r\n\r\n"}
}

func (h *HealthCheck) validate() error {
	switch connects := h.Address.IsValid(); {
	case !connects && (len(h.Argv) == 0 || h.Argv[0] == ""):
		return fault.Invalid.Errorf("the health check must begin with a program")
	case connects && len(h.Argv) > 0:
		return fault.Invalid.Errorf("a health check has a command or a port, not both")
	case connects && (!h.Address.Addr().Is4() || h.Address.Port() == 0):
		return fault.Invalid.Errorf("the health check's address %v is not an IPv4 address with a port", h.Address)
	case len(h.Path) > maxHealthPath:
		return fault.Invalid.Errorf("the health check's path has %d bytes; the most is %d", len(h.Path), maxHealthPath)
	case h.Path != "" && (h.Path[0] != '/' || strings.ContainsFunc(h.Path, func(r rune) bool { return r <= ' ' || r > '~' })):
		return fault.Invalid.Errorf("the health check's path %.64q must begin with / and be percent-encoded", h.Path)
	}
	return nil
}

func (v *Service) toWire() (initwire.Service, error) {
	if v == nil {
		return initwire.Service{}, nil
	}
	signal := cmp.Or(v.StopSignal, uint32(syscall.SIGTERM))
	wire := initwire.Service{StopSignal: uint8(signal), Restart: v.Restart, MaxRestarts: v.MaxRestarts}
	if h := v.Health; h != nil {
		if err := h.validate(); err != nil {
			return wire, err
		}
		if h.Address.IsValid() {
			wire.CheckAddress, wire.CheckPort = h.Address.Addr().As4(), h.Address.Port()
		}
		wire.CheckArgs, wire.CheckRetries, wire.EndAfter = uint32(len(v.checkArgv())), cmp.Or(h.Retries, defaultRetries), h.EndAfter
		wire.IntervalMillis, wire.CheckTimeoutMillis = millis(h.Interval, defaultInterval), millis(h.Timeout, defaultCheckTimeout)
		wire.StartPeriodMillis, wire.StartIntervalMillis = uint64(max(h.StartPeriod.Milliseconds(), 0)), millis(h.StartInterval, defaultStartInterval)
	}
	return wire, checkSignal(signal)
}

// millis returns at least 1, because a timer of 0 never expires.
func millis(d, fallback time.Duration) uint64 {
	if d <= 0 {
		d = fallback
	}
	return uint64(max(d.Milliseconds(), 1))
}

// Main returns the job of the container's latest main process, which may have
// ended, or nil.
func (s *Supervisor) Main() *Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	var main *Job
	for _, j := range s.jobs {
		if j.Main && isClosed(j.started) && (main == nil || j.id > main.id) {
			main = j
		}
	}
	return main
}

// refuseSecondMain keeps two processes from writing one log. s.mu must be held.
func (s *Supervisor) refuseSecondMain() error {
	for _, j := range s.jobs {
		if j.Main && !j.ending {
			return fault.WrongState.Of(fault.Container).New(fmt.Sprintf("the container's main process still runs, as job %d", j.id), "stop it first")
		}
	}
	return nil
}

// Stop ends a main process for good. It returns once init has given up restarts
// and sent the stop signal, or KILL, to the top process alone.
func (j *Job) Stop(ctx context.Context, kill bool) error {
	request := &initwire.Stop{Kill: kill}
	return j.control(ctx, &request.Call, request)
}
