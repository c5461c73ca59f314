package initwire

// Hello opens a connection. Init answers with [Welcome], then [Running] or
// [Exited] for each job it knows, then [CaughtUp].
//
// The first Hello settles two things for the container's life: its seccomp
// filter, and the most features that its init will speak.
type Hello struct {
	Supported, Required Mask
	// Filter is an array of struct sock_filter.
	Filter []byte
}

func (m *Hello) fields(c *codec) {
	number(c, &m.Supported)
	number(c, &m.Required)
	text(c, &m.Filter)
}

// Launch is what every request to start a job says. Such a request comes with
// three descriptors: the spools of standard output and error, and a memfd. It
// is answered by [Started].
type Launch struct {
	Job   uint32
	Spool Spool
	// OutputLimit is how much both streams may hold together; 0 is no limit.
	OutputLimit uint64
	// Rlimits are lowered to init's own hard limits.
	Rlimits Rlimits
	// UID is vcap's user and group id.
	UID uint32
}

func (m *Launch) fields(c *codec) {
	number(c, &m.Job)
	number(c, &m.Spool)
	number(c, &m.OutputLimit)
	numbers(c, m.Rlimits[:])
	number(c, &m.UID)
}

// Spawn starts a shell. The memfd holds its script.
type Spawn struct {
	Launch
	Privileged bool
	Lang       string
}

func (m *Spawn) fields(c *codec) {
	m.Launch.fields(c)
	flag(c, &m.Privileged)
	text(c, &m.Lang)
}

// Exec starts a process. The memfd holds NUL-terminated strings: the user and
// the directory (both may be empty), Args arguments, those of the health check,
// then the environment.
type Exec struct {
	Launch
	Args            uint32
	Stdin, Terminal bool
	Rows, Columns   uint16
	TimeoutMillis   uint64
	// Raisable has bit N set if the limit of resource N is only a soft one. An
	// older server does not send it, and an older init makes every limit hard.
	Raisable uint16
	// LogPosition, unless 0, is where the job goes on with the log that comes as a
	// fourth descriptor.
	LogPosition uint64
	// ReaderMillis is how long a logged [Flow] job goes on waiting when it has no
	// reader. See [Readers].
	ReaderMillis uint64
	Service
}

func (m *Exec) fields(c *codec) {
	m.Launch.fields(c)
	number(c, &m.Args)
	flag(c, &m.Stdin)
	flag(c, &m.Terminal)
	number(c, &m.Rows)
	number(c, &m.Columns)
	number(c, &m.TimeoutMillis)
	addedNumber(c, &m.Raisable)
	addedNumber(c, &m.LogPosition)
	addedNumber(c, &m.ReaderMillis)
	m.Service.fields(c)
}

// Watch asks for one [Output] as soon as the job's streams are not as long as
// Seen. Output that nobody follows thus never wakes the server.
type Watch struct {
	Job  uint32
	Seen Offsets
}

func (m *Watch) fields(c *codec) {
	number(c, &m.Job)
	numbers(c, m.Seen[:])
}

// Ack moves the window of a [Flow] job on.
type Ack struct {
	Job   uint32
	Taken Offsets
}

func (m *Ack) fields(c *codec) {
	number(c, &m.Job)
	numbers(c, m.Taken[:])
}

// Release lets init drop the statuses of jobs that have ended.
type Release struct{ Jobs []uint32 }

func (m *Release) fields(c *codec) { list(c, &m.Jobs) }

// A Call is a request about one job that is answered by [Done].
type Call struct{ Seq, Job uint32 }

func (m *Call) fields(c *codec) {
	number(c, &m.Seq)
	number(c, &m.Job)
}

// Input feeds the accompanying memfd to a job. EPIPE answers that the job takes
// no more.
type Input struct {
	Call
	Close bool
}

func (m *Input) fields(c *codec) {
	m.Call.fields(c)
	flag(c, &m.Close)
}

// Resize sets the size of a job's terminal.
type Resize struct {
	Call
	Rows, Columns uint16
}

func (m *Resize) fields(c *codec) {
	m.Call.fields(c)
	number(c, &m.Rows)
	number(c, &m.Columns)
}

// Signal signals a job's top process, or its process group.
type Signal struct {
	Call
	Signal uint32
	Group  bool
}

func (m *Signal) fields(c *codec) {
	m.Call.fields(c)
	number(c, &m.Signal)
	flag(c, &m.Group)
}
