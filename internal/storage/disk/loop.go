package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

const (
	loopMajor = 7
	// loopAttempts bounds the races for a free device that one call may lose.
	loopAttempts = 1000
)

var errDetached = errors.New("the loop device does not hold the image")

// attachLoop returns a loop device backed by image. The device frees itself
// once it is neither open nor mounted.
func attachLoop(image *os.File) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, fault.Advise(err, "load the loop module")
	}
	defer func() { _ = control.Close() }()

	// Direct I/O keeps file data from being cached twice. On cgroup v2 the
	// second copy would be charged to the container while it is reclaiming the
	// first. The kernel ignores the flag where the depot cannot do it.
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Size: blockSize}
	config.Info.Flags = unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO
	for attempt := 1; ; attempt++ {
		loop, err := configureFree(control, &config)
		lostRace := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOENT)
		if !lostRace || attempt == loopAttempts {
			return loop, err
		}
	}
}

func configureFree(control *os.File, config *unix.LoopConfig) (*os.File, error) {
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, fmt.Errorf("find a free loop device: %w", err)
	}
	loop, err := openLoop("/dev/loop" + strconv.Itoa(number))
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(loop.Fd()), config); err != nil {
		_ = loop.Close()
		return nil, &fs.PathError{Op: "attach", Path: loop.Name(), Err: err}
	}
	return loop, nil
}

// reopenLoop opens device if it is still backed by image, and otherwise returns
// errDetached. While it is open it cannot free itself.
func reopenLoop(device string, image *os.File) (*os.File, error) {
	var want unix.Stat_t
	if err := unix.Fstat(int(image.Fd()), &want); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: image.Name(), Err: err}
	}
	loop, err := openLoop(device)
	if errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOENT) {
		return nil, errDetached
	} else if err != nil {
		return nil, err
	}
	got, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
	if err == nil && got.Device == want.Dev && got.Inode == want.Ino {
		return loop, nil
	}
	_ = loop.Close()
	if err == nil || errors.Is(err, unix.ENXIO) {
		return nil, errDetached
	}
	return nil, &fs.PathError{Op: "query", Path: device, Err: err}
}

// openLoop makes the device's node if it is missing, as it is where /dev is a
// container's tmpfs.
func openLoop(device string) (*os.File, error) {
	loop, err := os.OpenFile(device, os.O_RDWR, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return loop, err
	}
	numbers, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), "dev"))
	if err != nil {
		return nil, err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(string(numbers), "%d:%d", &major, &minor); err != nil {
		return nil, fmt.Errorf("read the device number of %s: %w", device, err)
	}
	if err := unix.Mknod(device, unix.S_IFBLK|0o600, int(unix.Mkdev(major, minor))); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, &fs.PathError{Op: "mknod", Path: device, Err: err}
	}
	return os.OpenFile(device, os.O_RDWR, 0)
}

// loopDeviceOf returns the name of the loop device that holds a file's filesystem.
func loopDeviceOf(file *os.File) (string, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: file.Name(), Err: err}
	}
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if err != nil {
		return "", err
	}
	if unix.Major(stat.Dev) != loopMajor {
		return "", fmt.Errorf("%s is on %s, not on its image", file.Name(), filepath.Base(device))
	}
	return filepath.Base(device), nil
}
