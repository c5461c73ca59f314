package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/sigmask"
)

// Repair checks an image's filesystem and mounts it anew, which clears
// ErrFailed. ctx bounds the wait for the last user of the old mount. Call Limit
// afterwards.
func (d *Disk) Repair(ctx context.Context) error {
	if !d.isImage() {
		return d.Recover()
	}
	d.mu.Lock()
	d.device, d.reported = "", nil
	d.mu.Unlock()
	err := d.unmountImage()
	if err == nil {
		err = d.awaitDetach(ctx)
	}
	if err == nil {
		err = e2fsck(d.imagePath())
	}
	if err != nil {
		// Whatever can be read should stay within reach.
		return errors.Join(fmt.Errorf("repair the container's disk: %w", err), d.Recover())
	}
	d.syncFailed.Store(false)
	return d.Recover()
}

// awaitDetach waits until no mount in any namespace holds the image.
func (d *Disk) awaitDetach(ctx context.Context) error {
	image, err := os.Open(d.imagePath())
	if err != nil {
		return err
	}
	defer func() { _ = image.Close() }()
	device, err := os.Readlink(d.loopLink())
	for err == nil {
		var loop *os.File
		if loop, err = reopenLoop(device, image); err != nil {
			break
		}
		_ = loop.Close()
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("%s is still in use: %w", device, unix.EBUSY)
		}
	}
	if errors.Is(err, errDetached) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func e2fsck(image string) error {
	const uncorrected = 4 // Lower statuses report what was corrected.
	cmd := exec.Command(findTool("e2fsck"), "-f", "-y", image)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	err := sigmask.Blocked(cmd.Run)
	if exit, ok := errors.AsType[*exec.ExitError](err); err == nil || ok && exit.Exited() && exit.ExitCode() < uncorrected {
		return nil
	}
	return fmt.Errorf("e2fsck: %w: %s", err, bytes.Join(bytes.Fields(complaints.Bytes()), []byte(" ")))
}
