package depot

import "time"

// Main says how a launched container's main process is run. The image's
// configuration is already merged into it.
type Main struct {
	Argv []Text `json:"argv"`
	// EntrypointWords is how much of Argv is the entrypoint. The rest is the command.
	EntrypointWords int    `json:"entrypoint_words,omitzero"`
	Env             []Text `json:"env,omitempty"`
	User            Text   `json:"user"`
	Dir             Text   `json:"dir"`

	Restart Restart `json:"restart,omitzero"`
	// MaxRestarts is 0 for no limit.
	MaxRestarts uint32       `json:"max_restarts,omitzero"`
	StopSignal  uint32       `json:"stop_signal"`
	Health      *HealthCheck `json:"health,omitzero"`
	Terminal    *Terminal    `json:"terminal,omitzero"`

	// Job is the latest that ran it. LastExit is nil until that has ended for good.
	Job      uint32    `json:"job"`
	LastExit *MainExit `json:"last_exit,omitzero"`

	// Remove means that the container is destroyed when the process has ended.
	Remove bool `json:"remove,omitzero"`
	// Attach means that the client that launched it wants all of its first run.
	Attach bool `json:"attach,omitzero"`
	// StaysStopped means that a client stopped it or that it had finished, so a
	// reboot does not run it again.
	StaysStopped bool `json:"stays_stopped,omitzero"`
}

// A MainExit is how a main process ended. Unlike its job, it outlasts a reboot.
type MainExit struct {
	Code        uint32 `json:"code"`
	Signal      uint32 `json:"signal,omitzero"`
	OutOfMemory bool   `json:"out_of_memory,omitzero"`
	Lost        bool   `json:"lost,omitzero"`
	Restarts    uint32 `json:"restarts,omitzero"`
}

// A Restart is a restart policy.
type Restart string

// The restart policies.
const (
	RestartNo        Restart = ""
	RestartOnFailure Restart = "on-failure"
	RestartAlways    Restart = "always"
)

// A HealthCheck is a command or a connection that tells whether a main process works. A zero
// value stands for the default.
type HealthCheck struct {
	Argv          []Text        `json:"argv"`
	Interval      time.Duration `json:"interval_ns,omitzero"`
	Timeout       time.Duration `json:"timeout_ns,omitzero"`
	StartPeriod   time.Duration `json:"start_period_ns,omitzero"`
	StartInterval time.Duration `json:"start_interval_ns,omitzero"`
	Retries       uint32        `json:"retries,omitzero"`

	// Port, unless 0, is connected to instead of running Argv. With a Path it gets a GET.
	Port uint16 `json:"port,omitzero"`
	Path Text   `json:"path,omitzero"`
	// EndAfter, unless 0, is how many failures in a row end a run.
	EndAfter uint32 `json:"end_after,omitzero"`
}

// A Terminal is the size that a main process's terminal has at first.
type Terminal struct {
	Rows    uint32 `json:"rows"`
	Columns uint32 `json:"columns"`
}
