package disk

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// The reasons for which a disk's container must be stopped.
var (
	ErrFailed     = errors.New("the disk has failed and may have lost data")
	ErrInodeLimit = errors.New("the disk is past its inode limit")
)

const (
	// An inode takes up to 512 bytes that no byte limit counts. So a disk with a
	// byte limit and no inode limit gets a default one, at which its inodes take
	// no more than its data can.
	bytesPerDefaultInode, minDefaultInodes = 512, 4096
	// inodeOverrun is how many times its default a disk of kind Image may reach.
	// Only files that fit in its existing directories can take it there.
	inodeOverrun = 4
	// inodeRate is the most files that a container is expected to make in a second.
	inodeRate = 200_000
)

// defaultInodes returns 0 if the limits need no default.
func (l Limits) defaultInodes() uint64 {
	if l.InodesHard != 0 || l.BytesHard == 0 {
		return 0
	}
	return max(l.BytesHard/bytesPerDefaultInode, minDefaultInodes)
}

// Health returns ErrFailed, ErrInodeLimit or nil. It also finds a failure from
// before the server started.
func (d *Disk) Health() error {
	if !d.isImage() {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.health()
}

// health needs d.mu held. It goes by the inodes that the last check counted.
func (d *Disk) health() error {
	switch {
	case d.syncFailed.Load() || d.hasErrors():
		return ErrFailed
	case d.pastInodeLimit() && d.inodes > d.tolerated:
		return ErrInodeLimit
	}
	return nil
}

// pastInodeLimit needs d.mu held.
func (d *Disk) pastInodeLimit() bool {
	return d.kind == Image && d.limits.InodesHard != 0 && d.inodes > d.limits.InodesHard || d.pastDefaultInodes(inodeOverrun)
}

// InodesPastLimit counts the disk's inodes if they are more than its limit
// allows, and else returns 0.
func (d *Disk) InodesPastLimit() (uint64, error) {
	_, inodes, err := d.Usage()
	if err != nil {
		return 0, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inodes = inodes; !d.pastInodeLimit() {
		return 0, nil
	}
	return inodes, nil
}

// TolerateInodes keeps ErrInodeLimit back while the disk has no more than so
// many, until it is within its limit again. The next excess is reported anew.
func (d *Disk) TolerateInodes(inodes uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tolerated, d.reported = inodes, nil
}

// hasErrors reads ext4's counters, which last as long as the mount. It counts a
// failed write of data as a warning, and one of metadata as an error. syncfs
// would tell too, but only its first caller, and only after writing everything.
func (d *Disk) hasErrors() bool {
	return d.device != "" && (isCounted(d.device, "warning_count") || isCounted(d.device, "errors_count"))
}

// isCounted reports whether one of ext4's counters is above 0. It is on the path
// of a warm Create, where os.ReadFile would take three times as many calls.
func isCounted(device, counter string) bool {
	fd, err := unix.Open("/sys/fs/ext4/"+device+"/"+counter, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	var digit [1]byte
	n, _ := unix.Read(fd, digit[:])
	return n == 1 && digit[0] != '0'
}

// pastDefaultInodes reports whether a disk without quotas has more than so many
// times its default number of inodes. The caller holds d.mu.
func (d *Disk) pastDefaultInodes(times uint64) bool {
	limit := d.limits.defaultInodes()
	return d.kind == Image && limit != 0 && d.inodes > times*limit
}

// inodeInterval returns how soon such a disk could reach its default. The
// caller holds d.mu.
func (d *Disk) inodeInterval() time.Duration {
	limit := d.limits.defaultInodes()
	if d.kind != Image || limit == 0 {
		return maxInterval
	}
	return timeToUse(int64(limit-min(d.inodes, limit)), inodeRate)
}
