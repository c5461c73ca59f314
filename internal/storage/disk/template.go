package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/sigmask"
)

const (
	blockSize     = 4096
	inodeSize     = 256
	bytesPerInode = 16 << 10
	minInodes     = 1 << 18 // above the 200,000 that the DEA asks for
	capacityUnit  = 1 << 20
	maxCapacity   = 8 << 40 // block numbers have 32 bits
	journalSize   = 16 << 20
	formatTimeout = time.Minute

	// An image is larger than its capacity by a part and a constant, which
	// cover the inode tables and other metadata. Existing images depend on both.
	overheadPart = 32
	overheadBase = 128 << 20
)

func imageSizeOf(capacity int64) int64 { return capacity + capacity/overheadPart + overheadBase }

func capacityOf(imageSize int64) int64 {
	return (imageSize - overheadBase) / (overheadPart + 1) * overheadPart
}

// template is an empty filesystem, held as the few blocks that are not zero.
// Writing those is far quicker than running mke2fs for each container.
type template struct {
	size    int64
	extents []extent
}

type extent struct {
	offset int64
	data   []byte
}

// A layout is what decides an image's format and mount options.
type layout struct {
	kind Kind
	// durable means that what has been synced outlasts a power cut.
	durable bool
}

func newTemplate(l layout, capacity int64) (*template, error) {
	capacity = (capacity + capacityUnit - 1) / capacityUnit * capacityUnit
	image, err := format(l, capacity)
	if err != nil {
		return nil, err
	}
	defer func() { _ = image.Close() }()

	t := &template{size: imageSizeOf(capacity)}
	block, zeros := make([]byte, blockSize), make([]byte, blockSize)
	for offset := int64(0); ; offset += blockSize {
		if offset, err = image.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return t, nil
		} else if err != nil {
			return nil, err
		}
		if _, err := image.ReadAt(block, offset); err != nil {
			return nil, err
		}
		if !bytes.Equal(block, zeros) {
			t.add(offset, block)
		}
	}
}

func (t *template) add(offset int64, block []byte) {
	if n := len(t.extents); n == 0 || t.extents[n-1].offset+int64(len(t.extents[n-1].data)) != offset {
		t.extents = append(t.extents, extent{offset: offset})
	}
	last := &t.extents[len(t.extents)-1]
	last.data = append(last.data, block...)
}

func (t *template) writeTo(image *os.File) error {
	if err := image.Truncate(t.size); err != nil {
		return err
	}
	for _, e := range t.extents {
		if _, err := image.WriteAt(e.data, e.offset); err != nil {
			return err
		}
	}
	return nil
}

// format returns a file in memory that holds an empty filesystem.
func format(l layout, capacity int64) (*os.File, error) {
	fd, err := unix.MemfdCreate("warden-disk", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	image := os.NewFile(uintptr(fd), "disk template")
	if err = image.Truncate(imageSizeOf(capacity)); err == nil {
		err = mke2fs(image, l, capacity)
	}
	if err != nil {
		_ = image.Close()
		return nil, err
	}
	return image, nil
}

func mke2fs(image *os.File, l layout, capacity int64) error {
	// "none" sets the host's mke2fs.conf aside. Without large_dir, a huge
	// directory would cause a warning that reads as a failure.
	features := "none,sparse_super,sparse_super2,large_file,huge_file,filetype,dir_index,dir_nlink," +
		"large_dir,ext_attr,extent,extra_isize,flex_bg,uninit_bg"
	extended := "num_backup_sb=0,lazy_itable_init=1,nodiscard,root_owner=0:0"
	if l.kind == QuotaImage {
		features += ",quota,project"
		extended += ",quotatype=prjquota"
	}
	var journal []string
	if l.durable { // No other image is ever mounted after a power cut.
		features += ",has_journal"
		extended += ",lazy_journal_init=1" // holes already read as zeros
		journal = []string{"-J", "size=" + strconv.Itoa(journalSize>>20)}
	}
	ctx, cancel := context.WithTimeout(context.Background(), formatTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, findTool("mke2fs"), append(journal, "-q", "-F", "-m", "0", "-O", features, "-E", extended,
		"-b", strconv.Itoa(blockSize), "-I", strconv.Itoa(inodeSize), "-N", strconv.FormatInt(max(capacity/bytesPerInode, minInodes), 10),
		"-G", "65536", // all metadata in one place, so that few blocks are written
		"/proc/self/fd/3")...)
	cmd.ExtraFiles = []*os.File{image}
	// A signal to the server's process group must not end it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := sigmask.Blocked(cmd.Run); errors.Is(err, exec.ErrNotFound) {
		return fault.Unsupported.New("mke2fs is not installed", "install e2fsprogs")
	} else if err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, bytes.Join(bytes.Fields(output.Bytes()), []byte(" ")))
	}
	return nil
}

// findTool also looks where a PATH inherited through su does not.
func findTool(tool string) string {
	for _, name := range []string{tool, "/usr/sbin/" + tool, "/sbin/" + tool} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return tool
}
