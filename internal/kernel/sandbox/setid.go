package sandbox

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/seccomp"
)

// SetID says what a sandbox may do with setuid and setgid bits and with file
// capabilities. By default it can put them on its files, where they do nothing.
type SetID struct {
	// Honour makes them work on the root filesystem, among the container's own ids.
	Honour bool
	// ForbidBits keeps them off every file. No mount option does that, so it takes
	// a seccomp filter, which cannot tell one mount from another.
	ForbidBits bool
}

func (s SetID) capabilities() []string {
	granted := slices.Clone(capabilities)
	if s.ForbidBits {
		granted = slices.DeleteFunc(granted, func(name string) bool { return name == "CAP_SETFCAP" })
	}
	if s.Honour {
		// Without no_new_privs, only this lets init load its filter. It then gives it up.
		granted = append(granted, "CAP_SYS_ADMIN")
	}
	return granted
}

// filterFile returns the filter that init loads as it starts, in place of the
// usual one from the server's greeting. It is nil for the default.
func (s SetID) filterFile() (*os.File, error) {
	if s == (SetID{}) {
		return nil, nil
	}
	compile := seccomp.Filter
	if s.ForbidBits {
		compile = seccomp.FilterWithoutSetID
	}
	filter, err := compile()
	if err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("warden-filter", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "filter")
	if _, err := file.WriteAt(filter, 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
