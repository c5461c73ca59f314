package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/quota.h, linux/dqblk_xfs.h and linux/fs.h, which x/sys/unix does
// not cover. ext4 and XFS both answer all of these.
const (
	projectQuota   = 2          // PRJQUOTA
	quotaGet       = 0x800007   // Q_GETQUOTA
	quotaSet       = 0x800008   // Q_SETQUOTA
	quotaState     = 'X'<<8 + 8 // Q_XGETQSTATV
	quotaBlock     = 1024       // QIF_DQBLKSIZE
	validLimits    = 1 | 4      // QIF_LIMITS
	projectsBind   = 1 << 5     // FS_QUOTA_PDQ_ENFD
	inheritProject = 0x200      // FS_XFLAG_PROJINHERIT

	// The direction bits of an ioctl's number differ between architectures, so
	// they are borrowed from two that x/sys/unix has.
	ioctlDirection = 0xe0000000
	attrSize       = unsafe.Sizeof(fileAttr{}) << 16
	getFileAttr    = unix.FS_IOC_GETFLAGS&ioctlDirection | attrSize | 'X'<<8 | 31 // FS_IOC_FSGETXATTR
	setFileAttr    = unix.FS_IOC_SETFLAGS&ioctlDirection | attrSize | 'X'<<8 | 32 // FS_IOC_FSSETXATTR

	// maxQuota is beyond any disk, and safe from overflow in the kernel.
	maxQuota = 1 << 60
)

// quota is struct if_dqblk.
type quota struct {
	blocksHard, blocksSoft, bytes  uint64
	inodesHard, inodesSoft, inodes uint64
	_                              [2]uint64
	valid, _                       uint32
}

// quotaStatus is struct fs_quota_statv.
type quotaStatus struct {
	version, _ uint8
	flags      uint16
	_          [156]byte
}

// fileAttr is struct fsxattr.
type fileAttr struct {
	flags   uint32
	_       [2]uint32
	project uint32
	_       [3]uint32
}

func quotactl[T quota | quotaStatus](f *os.File, command uintptr, project uint32, arg *T) error {
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, f.Fd(), command<<8|projectQuota, uintptr(project), uintptr(unsafe.Pointer(arg)), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// enforcesProjects reports whether f's filesystem enforces project quotas, as
// opposed to lacking them or only counting.
func enforcesProjects(f *os.File) bool {
	status := quotaStatus{version: 1}
	return quotactl(f, quotaState, 0, &status) == nil && status.flags&projectsBind != 0
}

// joinProject counts dir, and all that is later made in it, towards project.
// Only the first user namespace can undo that.
func joinProject(dir *os.File, project uint32) error {
	if project == 0 {
		return errors.New("project 0 cannot be limited")
	}
	var attr fileAttr
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), getFileAttr, uintptr(unsafe.Pointer(&attr)))
	if errno == 0 {
		attr.project = project
		attr.flags |= inheritProject
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, dir.Fd(), setFileAttr, uintptr(unsafe.Pointer(&attr)))
	}
	if errno != 0 {
		return &fs.PathError{Op: "set the quota project of", Path: dir.Name(), Err: errno}
	}
	return nil
}

func setQuota(f *os.File, project uint32, limits Limits) error {
	if !enforcesProjects(f) {
		return fmt.Errorf("the filesystem of %s no longer enforces project quotas", f.Name())
	}
	blocks := func(bytes uint64) uint64 { return (min(bytes, maxQuota) + quotaBlock - 1) / quotaBlock }
	q := quota{blocksHard: blocks(limits.BytesHard), inodesHard: min(limits.InodesHard, maxQuota), valid: validLimits}
	// Given a soft limit above the hard one, XFS sets neither and reports success.
	q.blocksSoft = min(blocks(limits.BytesSoft), cmp.Or(q.blocksHard, maxQuota))
	q.inodesSoft = min(limits.InodesSoft, cmp.Or(q.inodesHard, maxQuota))
	if err := quotactl(f, quotaSet, project, &q); err != nil {
		return fmt.Errorf("set the quota of project %d: %w", project, err)
	}
	return nil
}

func quotaUsage(f *os.File, project uint32) (bytes, inodes uint64, err error) {
	var q quota
	if err := quotactl(f, quotaGet, project, &q); err != nil {
		return 0, 0, fmt.Errorf("read the quota of project %d: %w", project, err)
	}
	return q.bytes, q.inodes, nil
}
