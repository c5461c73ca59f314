package server

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/frame"
	"github.com/warden/warden/proto"
)

const (
	minSendfile = 16 << 10
	// sendfileBuffer spares both sides wake-ups. What it queues is page cache.
	sendfileBuffer = 512 << 10
)

func (x *request) SendFile(p proto.Payload, field protowire.Number, file *os.File, offset int64, size int) error {
	socket, plain := x.conn.(*net.UnixConn)
	if !plain || size < minSendfile { // TLS, or not worth three calls
		return x.writeWith(p, []bulkField{{field, io.NewSectionReader(file, offset, int64(size))}})
	}
	_ = socket.SetWriteBuffer(sendfileBuffer) // only slower without
	head, err := x.beginFrame(p, fieldSize(field, size))
	if err == nil {
		err = x.flush(appendFieldHead(head, field, size))
	}
	if err != nil {
		return err
	}
	if err := sendfile(socket, file, offset, size); err != nil {
		x.writeFailed(err)
		return err
	}
	return x.flush([]byte(frame.Tail))
}

// sendfile leaves the file's position alone, unlike io.Copy: others read it too.
func sendfile(socket *net.UnixConn, file *os.File, offset int64, size int) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Write(func(fd uintptr) (done bool) {
		for size > 0 && failure == nil {
			switch n, err := unix.Sendfile(int(fd), int(file.Fd()), &offset, size); {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case err != nil:
				failure = err
			case n == 0:
				failure = io.ErrUnexpectedEOF
			default:
				size -= n
			}
		}
		return true
	})
	return cmp.Or(err, failure)
}
