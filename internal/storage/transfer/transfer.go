// Package transfer copies files between the host and a container.
//
// The container's side of a copy runs in a helper process that has the
// container's root and one of its users, so the kernel resolves every link and
// ".." as it would for a job. All that crosses to the host's side is a tar stream.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/storage/archive"
)

// tidyTime is how long a cancelled helper has to remove its half-written file.
const tidyTime = time.Second

// A View is a container's files as one of its users sees them.
type View struct {
	Root *os.File
	IDs  idmap.Map
	// Privileged selects the container's root instead of vcap.
	Privileged bool
	// IsTenant reports whether a host uid belongs to any container. Links that
	// such a uid owns are never followed on the host's side.
	IsTenant func(uid uint32) bool
}

// CopyIn copies the host's src to dst in the container.
func CopyIn(ctx context.Context, v View, src, dst string) error {
	return v.run(ctx, unpackVerb, dst, func(stream *os.File) error {
		return archive.PackFrom(v.openHostDir, stream, src)
	})
}

// CopyOut copies the container's src to dst on the host. Owner is USER or
// USER:GROUP, or empty for the server's user.
func CopyOut(ctx context.Context, v View, src, dst, owner string) error {
	if dst == "" {
		return errors.New("the destination path is empty")
	}
	ids, err := lookupOwner(owner)
	if err != nil {
		return err
	}
	return v.run(ctx, packVerb, src, func(stream *os.File) error {
		return archive.Unpack(stream, dst, archive.Options{Owner: ids, Open: v.openHostDir})
	})
}

// Put unpacks a tar stream at dst in the container. The caller must make a
// blocked read of tar return when ctx ends.
func Put(ctx context.Context, v View, dst string, tar io.Reader) error {
	return v.run(ctx, unpackVerb, dst, func(stream *os.File) error {
		_, err := io.Copy(stream, tar)
		return err
	})
}

// Get writes the container's src as a tar stream.
func Get(ctx context.Context, v View, src string, tar io.Writer) error {
	return v.run(ctx, packVerb, src, func(stream *os.File) error {
		// Hiding WriteTo keeps the large buffer, and so the large pieces.
		_, err := io.CopyBuffer(tar, struct{ io.Reader }{stream}, make([]byte, pipeSize))
		return err
	})
}

const pipeSize = 1 << 20

// run starts a helper and calls peer with the host's end of its stream.
func (v View) run(ctx context.Context, verb, path string, peer func(stream *os.File) error) error {
	if len(path) >= unix.PathMax || strings.ContainsRune(path, 0) {
		return fmt.Errorf("%.200q is not a path: it holds a NUL or passes %d bytes", path, unix.PathMax-1)
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	if verb == unpackVerb {
		ours, theirs = theirs, ours
	}
	defer ours.Close()
	_, _ = unix.FcntlInt(theirs.Fd(), unix.F_SETPIPE_SZ, pipeSize) // only for speed

	var complaint strings.Builder
	cmd := v.command(ctx, verb, path)
	cmd.ExtraFiles = []*os.File{v.Root, theirs}
	cmd.Stderr = &complaint
	cmd.Cancel, cmd.WaitDelay = ours.Close, tidyTime
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return fmt.Errorf("start the copy: %w", err)
	}

	peerErr := peer(ours)
	if verb == packVerb && peerErr == nil {
		_, peerErr = io.Copy(io.Discard, ours) // lets the helper finish its trailer
	}
	_ = ours.Close()
	helperErr := cmd.Wait()

	// When one side fails the other sees a broken stream; report the cause.
	broken := errors.Is(peerErr, syscall.EPIPE) || errors.Is(peerErr, io.ErrUnexpectedEOF)
	switch {
	case peerErr == nil && helperErr == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case helperErr == nil || peerErr != nil && !broken:
		return peerErr
	case complaint.Len() > 0:
		return errors.New(complaint.String())
	default:
		return fmt.Errorf("the copy ended early: %w", helperErr)
	}
}

func (v View) command(ctx context.Context, verb, path string) *exec.Cmd {
	uid := v.IDs.UID
	if v.Privileged {
		uid = 0
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args = []string{helperName, verb, strconv.FormatUint(uint64(uid), 10), path}
	cmd.Env = []string{"GOMAXPROCS=1"}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setpgid:                    true, // ^C drains the server, which lets copies finish
		Cloneflags:                 unix.CLONE_NEWUSER,
		UidMappings:                v.IDs.Ranges(),
		GidMappings:                v.IDs.Ranges(),
		GidMappingsEnableSetgroups: true,
		// The helper keeps the server's uid through exec, since no other may be
		// allowed to run the binary. Only ambient capabilities survive that.
		AmbientCaps: []uintptr{unix.CAP_SYS_CHROOT, unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID},
	}
	return cmd
}
