// Package seccomp compiles the system call filter of containers. The server
// sends it to warden-init, which loads it before its first job.
package seccomp

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// Offsets in struct seccomp_data. The supported machines are little-endian, so
// an argument begins with its low half.
const (
	numberOffset    = 0
	archOffset      = 4
	firstArgOffset  = 16
	secondArgOffset = 24
)

// x32Bit marks a call of the x32 ABI, which shares amd64's audit arch.
const x32Bit = 1 << 30

type program = []unix.SockFilter

// Filter returns the filter as the kernel takes it: an array of struct sock_filter.
func Filter() ([]byte, error) { return compile(rules[:]) }

func compile(rules []rule) ([]byte, error) {
	native := refusals(rules, func(r rule) int { return r.native })
	var p program
	switch runtime.GOARCH {
	case "amd64":
		x32 := when(unix.BPF_JGE, x32Bit, refuse(unix.ENOSYS))
		p = append(forArch(unix.AUDIT_ARCH_X86_64, append(x32, native...)),
			forArch(unix.AUDIT_ARCH_I386, refusals(rules, func(r rule) int { return r.i386 }))...)
	case "arm64":
		p = forArch(unix.AUDIT_ARCH_AARCH64, native)
	case "riscv64":
		p = forArch(unix.AUDIT_ARCH_RISCV64, native)
	default:
		return nil, fmt.Errorf("no seccomp filter for %s: Warden runs on amd64, arm64 and riscv64", runtime.GOARCH)
	}
	return binary.Append(nil, binary.NativeEndian, append(p, verdict(unix.SECCOMP_RET_KILL_PROCESS)))
}

// forArch runs body, with the call's number loaded, on calls of one ABI.
func forArch(arch uint32, body program) program {
	return append(program{load(archOffset)}, when(unix.BPF_JEQ, arch, append(program{load(numberOffset)}, body...)...)...)
}

// refusals applies the rules to a loaded call number, and allows what is left.
func refusals(rules []rule, number func(rule) int) program {
	var p program
	for _, r := range rules {
		if number(r) == absent {
			continue
		}
		body := program{refuse(cmp.Or(r.errno, unix.EPERM))}
		if r.toInit {
			body = program{verdict(unix.SECCOMP_RET_USER_NOTIF)}
		}
		switch {
		case r.bypass != 0:
			body = slices.Concat(program{load(secondArgOffset)}, when(unix.BPF_JEQ, r.bypass, verdict(unix.SECCOMP_RET_ALLOW)), body)
		case r.modeArg != 0:
			body = r.onSetID(body)
		case r.flags != 0:
			body = onFirstArg(when(unix.BPF_JSET, r.flags, body...))
		case r.value != 0:
			body = onFirstArg(when(unix.BPF_JEQ, r.value, body...))
		}
		p = append(p, when(unix.BPF_JEQ, uint32(number(r)), body...)...)
	}
	return append(p, verdict(unix.SECCOMP_RET_ALLOW))
}

func onFirstArg(test program) program {
	return append(append(program{load(firstArgOffset)}, test...), load(numberOffset))
}

// when runs body if the loaded value passes a test against k.
func when(test uint16, k uint32, body ...unix.SockFilter) program {
	if len(body) > 255 {
		panic("seccomp: the rules have outgrown a conditional jump")
	}
	return append(program{{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jf: uint8(len(body))}}, body...)
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func verdict(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}

func refuse(errno unix.Errno) unix.SockFilter { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }
