package initwire

// A kind is a message's first byte. Requests count from 1 and reports from 64.
type kind byte

const (
	kindHello kind = iota + 1
	kindSpawn
	kindExec
	kindWatch
	kindAck
	kindRelease
	kindInput
	kindResize
	kindSignal
	kindStop
	kindReaders
)

const (
	kindWelcome kind = iota + 64
	kindRunning
	kindCaughtUp
	kindStarted
	kindOutput
	kindExited
	kindDone
	kindStatus
)

func (*Hello) kind() kind    { return kindHello }
func (*Spawn) kind() kind    { return kindSpawn }
func (*Exec) kind() kind     { return kindExec }
func (*Watch) kind() kind    { return kindWatch }
func (*Ack) kind() kind      { return kindAck }
func (*Release) kind() kind  { return kindRelease }
func (*Input) kind() kind    { return kindInput }
func (*Resize) kind() kind   { return kindResize }
func (*Signal) kind() kind   { return kindSignal }
func (*Stop) kind() kind     { return kindStop }
func (*Readers) kind() kind  { return kindReaders }
func (*Welcome) kind() kind  { return kindWelcome }
func (*Running) kind() kind  { return kindRunning }
func (*CaughtUp) kind() kind { return kindCaughtUp }
func (*Started) kind() kind  { return kindStarted }
func (*Output) kind() kind   { return kindOutput }
func (*Exited) kind() kind   { return kindExited }
func (*Done) kind() kind     { return kindDone }
func (*Status) kind() kind   { return kindStatus }

// blank returns an empty message of this kind, or nil if there is no such kind.
func (k kind) blank() Message {
	switch k {
	case kindHello:
		return new(Hello)
	case kindSpawn:
		return new(Spawn)
	case kindExec:
		return new(Exec)
	case kindWatch:
		return new(Watch)
	case kindAck:
		return new(Ack)
	case kindRelease:
		return new(Release)
	case kindInput:
		return new(Input)
	case kindResize:
		return new(Resize)
	case kindSignal:
		return new(Signal)
	case kindStop:
		return new(Stop)
	case kindReaders:
		return new(Readers)
	case kindWelcome:
		return new(Welcome)
	case kindRunning:
		return new(Running)
	case kindCaughtUp:
		return new(CaughtUp)
	case kindStarted:
		return new(Started)
	case kindOutput:
		return new(Output)
	case kindExited:
		return new(Exited)
	case kindDone:
		return new(Done)
	case kindStatus:
		return new(Status)
	}
	return nil
}
