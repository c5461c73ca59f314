package seccomp

import (
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// FilterWithoutSetID is [Filter], and also refuses every call that would give a
// file a setuid or setgid bit.
func FilterWithoutSetID() ([]byte, error) { return compile(slices.Concat(rules[:], setIDRules)) }

// The kernel itself drops both bits from the mode of mkdir.
var setIDRules = []rule{
	{native: onAMD64(90), i386: 15, modeArg: 1},           // chmod
	{native: onAMD64(85), i386: 8, modeArg: 1},            // creat
	{native: onAMD64(133), i386: 14, modeArg: 1},          // mknod
	{native: onAMD64(2), i386: 5, modeArg: 2, openArg: 1}, // open
	{native: unix.SYS_FCHMOD, i386: 94, modeArg: 1},
	{native: unix.SYS_FCHMODAT, i386: 306, modeArg: 2},
	{native: unix.SYS_FCHMODAT2, i386: 452, modeArg: 2},
	{native: unix.SYS_MKNODAT, i386: 297, modeArg: 2},
	{native: unix.SYS_OPENAT, i386: 295, modeArg: 3, openArg: 2},
	// openat2 keeps its mode in memory, out of a filter's sight. Libraries fall back to openat.
	{native: unix.SYS_OPENAT2, i386: 437, errno: unix.ENOSYS},
}

// onAMD64 is the number of a call that the newer architectures never had.
func onAMD64(number int) int {
	if runtime.GOARCH != "amd64" {
		return absent
	}
	return number
}

// onSetID runs body if the call asks for a setuid or setgid bit.
func (r rule) onSetID(body program) program {
	const creating = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
	ifArgHas := func(arg, bits uint32, body program) program {
		return append(program{load(firstArgOffset + 8*arg)}, when(unix.BPF_JSET, bits, body...)...)
	}
	body = ifArgHas(r.modeArg, unix.S_ISUID|unix.S_ISGID, body)
	if r.openArg != 0 {
		body = ifArgHas(r.openArg, creating, body)
	}
	return append(body, load(numberOffset))
}
