package transfer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/sigmask"
	"github.com/warden/warden/internal/storage/archive"
)

const (
	pipeSize = 1 << 20
	// rollBackTime is how long a cancelled helper has to remove what it staged.
	rollBackTime = 30 * time.Second
)

// A helper is one end of a copy, to be run in a process of its own.
type helper struct {
	task task
	path string
	// root is nil for a helper that stays on the host.
	root   *os.File
	ids    idmap.Map
	cgroup *os.File
}

// run starts the helper and calls peer with the server's end of its stream.
func (h helper) run(ctx context.Context, peer func(stream *os.File) error) error {
	if len(h.path) >= unix.PathMax || strings.ContainsRune(h.path, 0) {
		return fault.Invalid.Of(fault.File).Errorf("%.200q is not a path: it holds a NUL or passes %d bytes", h.path, unix.PathMax-1)
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	if h.task.Unpack != nil {
		ours, theirs = theirs, ours
	}
	defer ours.Close()
	_, _ = unix.FcntlInt(theirs.Fd(), unix.F_SETPIPE_SZ, pipeSize) // It only adds speed.
	wait, err := h.start(ctx, ours, theirs)
	_ = theirs.Close()
	if err != nil {
		return fmt.Errorf("start the copy: %w", err)
	}
	peerErr := peer(ours)
	_ = ours.Close()
	helperErr := wait()

	// When one side fails the other sees a broken stream, so report the cause.
	switch {
	case peerErr == nil && helperErr == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case peerErr == nil, errors.Is(peerErr, syscall.EPIPE), errors.Is(peerErr, archive.ErrCutShort):
		return cmp.Or(helperErr, peerErr)
	default:
		return peerErr
	}
}

// start returns a function that waits for the helper's verdict.
func (h helper) start(ctx context.Context, ours, theirs *os.File) (wait func() error, err error) {
	h.task.InContainer = h.root != nil
	task, err := json.Marshal(h.task)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	// The path is an argument of its own, since JSON cannot hold arbitrary bytes.
	cmd.Args = []string{helperName, string(task), h.path}
	cmd.Env = []string{"GOMAXPROCS=1"}
	cmd.ExtraFiles = []*os.File{theirs, h.root, h.cgroup}
	cmd.SysProcAttr = h.attributes()
	var verdict bytes.Buffer
	cmd.Stdout = &verdict
	// The end of its standard input cancels the helper, as the server's death does.
	var stdin io.Closer
	if stdin, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	cmd.Cancel, cmd.WaitDelay = func() error { return errors.Join(stdin.Close(), ours.Close()) }, rollBackTime
	return func() error {
		err := cmd.Wait()
		if cmd.ProcessState.Success() {
			return nil
		}
		var f failure
		if json.Unmarshal(verdict.Bytes(), &f) != nil {
			return fmt.Errorf("the copy ended early: %w", err)
		}
		return f.Class.Wrap(fault.Advise(f, f.Advice))
	}, sigmask.Blocked(cmd.Start)
}

func (h helper) attributes() *syscall.SysProcAttr {
	a := &syscall.SysProcAttr{Setpgid: true} // Ctrl-C drains the server, which lets copies finish.
	if h.root == nil {
		return a
	}
	a.Cloneflags = unix.CLONE_NEWUSER
	a.UidMappings, a.GidMappings, a.GidMappingsEnableSetgroups = h.ids.Ranges(), h.ids.Ranges(), true
	// The helper keeps the server's uid through exec, since no other may be
	// allowed to run the binary. Only ambient capabilities survive that.
	a.AmbientCaps = []uintptr{
		unix.CAP_SYS_CHROOT, unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID,
	}
	return a
}
