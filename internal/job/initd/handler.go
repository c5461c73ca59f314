//go:build amd64 || arm64

package initd

// termHandler returns the address of a signal handler that writes the start of
// its siginfo to termPipe.
func termHandler() uintptr
