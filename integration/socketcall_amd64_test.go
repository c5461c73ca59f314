package integration_test

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// socketcallProgram returns a 32-bit program that makes a socket as Go and glibc
// do on that ABI. It exits with the call's errno, or else with the descriptor's
// flags. It is assembled here because the guest has no compiler.
func socketcallProgram(family byte, kind uint32) []byte {
	code := binary.LittleEndian.AppendUint32([]byte{0x6a, 0, 0x68}, kind) // push 0; push kind
	code = append(code,
		0x6a, family, 0x89, 0xe1, // push family; mov ecx, esp
		0x6a, 1, 0x5b, 0x6a, 102, 0x58, 0xcd, 0x80, // socketcall(SYS_SOCKET, ecx)
		0x89, 0xc3, 0xf7, 0xdb, 0x7f, 12, // ebx = -eax; on an error, go to the exit
		0x89, 0xc3, 0x6a, 1, 0x59, 0x6a, 55, 0x58, 0xcd, 0x80, 0x89, 0xc3, // ebx = fcntl(eax, F_GETFD)
		0x6a, 1, 0x58, 0xcd, 0x80, // exit(ebx)
	)
	const base, headerSize, segmentSize = 0x8048000, 52, 32
	size := uint32(headerSize + segmentSize + len(code))
	program, _ := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header32
		elf.Prog32
	}{
		elf.Header32{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS32), byte(elf.ELFDATA2LSB), 1},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_386), Version: 1, Entry: base + headerSize + segmentSize,
			Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
		},
		elf.Prog32{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X), Align: 4096},
	})
	return append(program, code...)
}

func TestSocketcallGivesSocketsButNoForbiddenFamily(t *testing.T) {
	h, dir := harness.Start(t), harness.TempDir(t)
	for name, program := range map[string][]byte{
		"tcp":     socketcallProgram(unix.AF_INET, unix.SOCK_STREAM),
		"cloexec": socketcallProgram(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC),
		"vsock":   socketcallProgram(unix.AF_VSOCK, unix.SOCK_STREAM),
		"alg":     socketcallProgram(unix.AF_ALG, unix.SOCK_SEQPACKET),
		"packet":  socketcallProgram(unix.AF_PACKET, unix.SOCK_RAW),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), program, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	c := h.Create(&proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{rootfsBind(dir, "/i386", proto.CreateRequest_BindMount_RO)}})
	const each = `for program in tcp cloexec vsock alg packet; do /i386/$program; echo $?; done | xargs`
	want := fmt.Sprintf("0 %d %d %[2]d %d", unix.FD_CLOEXEC, unix.EAFNOSUPPORT, unix.EPERM)
	rootfsExpect(t, c.Run(each), want)
	rootfsExpect(t, c.RunAsRoot(each), want)
	rootfsExpect(t, c.Run(`(ulimit -n 3; exec /i386/tcp); echo $?`), fmt.Sprint(int(unix.EMFILE)))

	// A program that its user cannot read is not dumpable, like a daemon that has dropped root.
	rootfsExpect(t, c.RunAsRoot(`install -m 711 /i386/tcp /unreadable`), "")
	rootfsExpect(t, c.Run(`/unreadable; echo $?`), "0")
}
