package seccomp

import (
	"encoding/binary"
	"runtime"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// judge runs the filter on one call. The integration tests try it in the kernel.
func judge(t *testing.T, arch, number, firstArg uint32) uint32 {
	t.Helper()
	filter, err := Filter()
	if err != nil {
		t.Fatal(err)
	}
	raw := make([]bpf.RawInstruction, len(filter)/unix.SizeofSockFilter)
	if _, err := binary.Decode(filter, binary.NativeEndian, raw); err != nil {
		t.Fatal(err)
	}
	instructions, _ := bpf.Disassemble(raw)
	vm, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	// The VM loads words as from a packet.
	data, _ := binary.Append(nil, binary.BigEndian, [16]uint32{number, arch, 4: firstArg})
	action, err := vm.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(action)
}

func TestFilter(t *testing.T) {
	const allow, kill, errno = unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_KILL_PROCESS, unix.SECCOMP_RET_ERRNO
	const eperm, enosys, noFamily = errno | uint32(unix.EPERM), errno | uint32(unix.ENOSYS), errno | uint32(unix.EAFNOSUPPORT)
	native := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "riscv64": unix.AUDIT_ARCH_RISCV64}[runtime.GOARCH]
	type call struct {
		name                    string
		arch, number, arg, want uint32
	}
	calls := []call{
		{"read", native, unix.SYS_READ, 0, allow},
		{"fork", native, unix.SYS_CLONE, uint32(unix.SIGCHLD), allow},
		{"clone a user namespace", native, unix.SYS_CLONE, unix.CLONE_NEWUSER | uint32(unix.SIGCHLD), eperm},
		{"unshare files", native, unix.SYS_UNSHARE, unix.CLONE_FILES, allow},
		{"clone3", native, unix.SYS_CLONE3, 0, enosys},
		{"TCP socket", native, unix.SYS_SOCKET, unix.AF_INET, allow},
		{"vsock", native, unix.SYS_SOCKET, unix.AF_VSOCK, noFamily},
		{"AF_ALG", native, unix.SYS_SOCKET, unix.AF_ALG, noFamily},
		{"sysinfo", native, unix.SYS_SYSINFO, 0, unix.SECCOMP_RET_USER_NOTIF},
		{"keyctl", native, unix.SYS_KEYCTL, 0, eperm},
		{"another ABI", unix.AUDIT_ARCH_ARM, 3, 0, kill},
	}
	if runtime.GOARCH == "amd64" {
		calls = append(calls,
			call{"x32 unshare", native, x32Bit | unix.SYS_UNSHARE, unix.CLONE_NEWUSER, enosys},
			call{"i386 read", unix.AUDIT_ARCH_I386, 3, 0, allow},
			call{"i386 unshare", unix.AUDIT_ARCH_I386, 310, unix.CLONE_NEWUSER, eperm},
			call{"i386 keyctl", unix.AUDIT_ARCH_I386, 288, 0, eperm},
			call{"i386 socketcall(SYS_SOCKET)", unix.AUDIT_ARCH_I386, 102, 1, unix.SECCOMP_RET_USER_NOTIF},
			call{"i386 socketcall(SYS_BIND)", unix.AUDIT_ARCH_I386, 102, 2, allow})
	}
	for _, c := range calls {
		if got := judge(t, c.arch, c.number, c.arg); got != c.want {
			t.Errorf("%s: action %#x, want %#x", c.name, got, c.want)
		}
	}
}
