package names

import (
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	processName = "warden-resolver"
	nobody      = 65534
	// The server calls the resolver on one socket, and is called on the other.
	controlFD, openerFD = 3, 4
)

// Any program that imports the package can be its own resolver.
func init() {
	if len(os.Args) == 0 || os.Args[0] != processName {
		return
	}
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A Change is what the server asks of the resolver: to set some views, and then to
// remove a container's.
type Change struct {
	Set    []*View
	Remove string
}

// control takes the server's calls to the one thread that may listen.
type control struct {
	changes chan Change
	results chan error
}

// Apply is called through net/rpc, one call at a time.
func (c control) Apply(change Change, _ *struct{}) error {
	c.changes <- change
	return <-c.results
}

func run(servers upstreams) error {
	runtime.LockOSThread()
	if err := dropPrivileges(); err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	debug.SetMemoryLimit(memoryLimit / 2)
	controlConn, err := fileConn(os.NewFile(controlFD, "control"))
	if err != nil {
		return err
	}
	openerConn, err := fileConn(os.NewFile(openerFD, "opener"))
	if err != nil {
		return err
	}
	opener := newCaller(openerConn, openTimeout)
	r := &resolver{
		directory: newDirectory(), clients: map[string]*client{}, exchange: servers.exchange,
		open: func(a Answer) error { return opener.call("opener.Open", a) },
	}
	calls, server := control{make(chan Change), make(chan error)}, rpc.NewServer()
	if err := server.RegisterName("control", calls); err != nil {
		return err
	}
	go func() {
		server.ServeConn(controlConn)
		close(calls.changes)
	}()
	for change := range calls.changes {
		calls.results <- r.apply(change)
	}
	if len(r.clients) > 0 {
		select {} // The server is gone, and the next one ends this process.
	}
	return nil
}

// dropPrivileges makes the process nobody's. Only the calling thread keeps a
// capability, which is to listen on a port that no user of the host can take.
func dropPrivileges() error {
	const bind = 1 << unix.CAP_NET_BIND_SERVICE
	capabilities := [2]unix.CapUserData{{Effective: bind, Permitted: bind}}
	return errors.Join(
		os.WriteFile("/proc/self/comm", []byte(processName), 0),
		unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0),
		syscall.Setgroups(nil),
		syscall.Setresgid(nobody, nobody, nobody),
		syscall.Setresuid(nobody, nobody, nobody),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
	)
}
