package names

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/kernel/sigmask"
	"github.com/warden/warden/internal/storage/depot"
)

const memoryLimit = 1 << 30

// A process is a resolver that this server started.
type process struct {
	// name is that of its cgroup, and of the file that records the cgroup.
	name    string
	control caller
	opener  net.Conn
}

// opener serves the resolver's calls.
type opener func(Answer) error

// Open is called through net/rpc.
func (open opener) Open(a Answer, _ *struct{}) error { return open(a) }

// startProcess starts a resolver that has no views yet. It calls lost when that
// has died or hung up.
func (o Options) startProcess(lost func(*process)) (*process, error) {
	p := &process{name: "resolver-" + depot.NewID()}
	group := o.Cgroups.Group(p.name)
	server := rpc.NewServer()
	if err := errors.Join(o.record(p.name, group), server.RegisterName("opener", opener(o.Open))); err != nil {
		return nil, err
	}
	control, theirControl, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirControl.Close() }()
	p.control = newCaller(control, changeTimeout)
	var theirOpener *os.File
	if p.opener, theirOpener, err = socketPair(); err != nil {
		p.control.hangUp()
		return nil, err
	}
	defer func() { _ = theirOpener.Close() }()

	cmd := exec.Command("/proc/self/exe")
	cmd.Args, cmd.Dir, cmd.Env = []string{processName}, "/", []string{}
	for _, server := range o.Upstreams {
		cmd.Args = append(cmd.Args, server.String())
	}
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirControl, theirOpener}, &syscall.SysProcAttr{Setsid: true}
	if err = sigmask.Blocked(cmd.Start); err == nil {
		go func() { _ = cmd.Wait() }()
		err = errors.Join(group.Add(cmd.Process.Pid), group.SetMemory(memoryLimit))
	}
	if err != nil {
		return nil, errors.Join(err, o.end(p)) // One that is not in its cgroup ends when it is hung up on.
	}
	go func() {
		server.ServeConn(p.opener)
		lost(p)
	}()
	return p, nil
}

func (p *process) apply(c Change) error { return p.control.call("control.Apply", c) }

func (p *process) hangUp() {
	p.control.hangUp()
	_ = p.opener.Close()
}

// record lets the next server find a cgroup, even if it has another cgroup parent.
func (o Options) record(name string, group cgroup.Group) error {
	text, err := json.Marshal(group)
	if err != nil {
		return err
	}
	return o.Reserve.Use(func() error {
		return errors.Join(os.MkdirAll(o.Dir, 0o700), os.WriteFile(filepath.Join(o.Dir, name), text, 0o600))
	})
}

// endProcesses ends every recorded resolver but keep, which may be nil.
func (o Options) endProcesses(keep *process) error {
	records, err := os.ReadDir(o.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, record := range records {
		if keep == nil || record.Name() != keep.name {
			err = errors.Join(err, o.removeGroup(record.Name()))
		}
	}
	return err
}

func (o Options) end(p *process) error {
	p.hangUp()
	return o.removeGroup(p.name)
}

// removeGroup ends a resolver, and removes its cgroup and then the record.
func (o Options) removeGroup(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), changeTimeout)
	defer cancel()
	path := filepath.Join(o.Dir, name)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// A record that was cut short came before its cgroup was made.
	var group cgroup.Group
	if json.Unmarshal(text, &group) == nil && group.Validate(name) == nil {
		if err := group.Remove(ctx); err != nil {
			return err
		}
	}
	return os.Remove(path)
}
