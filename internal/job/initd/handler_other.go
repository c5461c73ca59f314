//go:build !amd64 && !arm64

package initd

// termHandler returns SIG_DFL, with which the kernel drops every TERM to PID 1.
func termHandler() uintptr { return 0 }
