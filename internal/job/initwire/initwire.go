// Package initwire is what the server and a container's warden-init share: the
// messages on their SEQPACKET socket and the layout of spooled output.
//
// Containers outlive upgrades, so nothing here may change meaning. A message
// may grow at its end and new kinds may be added, each under a feature.
package initwire

// ControlFD is the descriptor on which warden-init inherits its listening socket.
const ControlFD = 3

// Threads is how many threads warden-init keeps. They count against the
// container's pids limit.
const Threads = 6

// DirectSysinfo is a second argument for sysinfo, which has only one. It makes the
// seccomp filter pass the call to the kernel. Init answers all other such calls.
// Some releases of it ask the kernel, and would wait for themselves without this.
const DirectSysinfo = 0x77617264

// MaxMessage bounds an encoded message. Anything bulky travels in a memfd.
const MaxMessage = 4096

// MaxFiles is the most descriptors that accompany a request.
const MaxFiles = 4

// ProcessPath is the default PATH of a process: the one that Docker gives to every user.
const ProcessPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Environment returns the environment that warden-init is started with. The Go
// runtime sizes itself before main runs, so init cannot choose this itself.
func Environment() []string { return []string{"GOMAXPROCS=1", "GOGC=off"} }

// A Mask is a set of features: bit N stands for the feature with id N.
type Mask uint64

// The features that warden-init takes part in.
const (
	Base        Mask = 1 << 1
	Processes   Mask = 1 << 2
	Supervision Mask = 1 << 27
	Logs        Mask = 1 << 28
)

// Rlimits holds one limit per resource, indexed by its RLIMIT_ constant.
type Rlimits [15]uint64

// Offsets holds a position in standard output and one in standard error.
type Offsets [2]uint64

// A Step is the part of starting a job that failed.
type Step uint32

// The steps of starting a job.
const (
	StepNone Step = iota
	StepFeature
	StepStdio
	StepUser
	StepGroup
	StepFork
	StepSession
	StepLimits
	StepIdentity
	StepDir
	StepExec
)
