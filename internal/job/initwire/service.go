package initwire

// A Restart says when a service runs again.
type Restart uint8

// The restart policies.
const (
	RestartNever Restart = iota
	RestartOnFailure
	RestartAlways
)

// A Service is the part of [Exec] that has init supervise the process. The job
// then lasts through all its runs.
type Service struct {
	// StopSignal is 0 for a process that is not supervised.
	StopSignal uint8
	Restart    Restart
	// MaxRestarts is 0 for no limit.
	MaxRestarts uint32
	// CheckArgs is the number of arguments of the health check, which may be none.
	CheckArgs, CheckRetries                uint32
	IntervalMillis, CheckTimeoutMillis     uint64
	StartPeriodMillis, StartIntervalMillis uint64
	// CheckPort, unless 0, has the check connect to that port of CheckAddress. Its
	// one argument is then an HTTP request, or empty if a connection is enough.
	CheckPort    uint16
	CheckAddress [4]uint8
	// EndAfter, unless 0, is how many failed checks in a row end a run.
	EndAfter uint32
}

func (m *Service) fields(c *codec) {
	addedNumber(c, &m.StopSignal)
	addedNumber(c, &m.Restart)
	addedNumber(c, &m.MaxRestarts)
	addedNumber(c, &m.CheckArgs)
	addedNumber(c, &m.CheckRetries)
	addedNumber(c, &m.IntervalMillis)
	addedNumber(c, &m.CheckTimeoutMillis)
	addedNumber(c, &m.StartPeriodMillis)
	addedNumber(c, &m.StartIntervalMillis)
	addedNumber(c, &m.CheckPort)
	for i := range m.CheckAddress {
		addedNumber(c, &m.CheckAddress[i])
	}
	addedNumber(c, &m.EndAfter)
}

// Stop ends a service for good: it is not restarted, and its top process gets
// its stop signal, or KILL.
type Stop struct {
	Call
	Kill bool
}

func (m *Stop) fields(c *codec) {
	m.Call.fields(c)
	flag(c, &m.Kill)
}

// Readers says whether anyone follows a logged [Flow] job, which waits only for
// readers that are there.
type Readers struct {
	Job     uint32
	Present bool
}

func (m *Readers) fields(c *codec) {
	number(c, &m.Job)
	flag(c, &m.Present)
}

// A State is what a job is doing.
type State uint8

// The states of a job. Only a service can be restarting.
const (
	StateRunning State = iota
	StateRestarting
	StateExited
)

// A Health is what a service's checks have found.
type Health uint8

// A service has no health without a check, or while it does not run.
const (
	HealthNone Health = iota
	HealthStarting
	HealthHealthy
	HealthUnhealthy
)

// Status follows each change of a service or of whether a job is blocked, and
// precedes the [Running] or [Exited] of such a job. A slow server may be sent only the latest.
type Status struct {
	Job      uint32
	State    State
	Health   Health
	Restarts uint32
	// Since is when State began, in Unix nanoseconds.
	Since uint64
	// Code and Signal say how the last run ended.
	Code, Signal uint8
	Blocked      bool
	// ShutDown means that the host's TERM stopped the service.
	ShutDown bool
}

func (m *Status) fields(c *codec) {
	number(c, &m.Job)
	number(c, &m.State)
	number(c, &m.Health)
	number(c, &m.Restarts)
	number(c, &m.Since)
	number(c, &m.Code)
	number(c, &m.Signal)
	flag(c, &m.Blocked)
	flag(c, &m.ShutDown)
}
