// Package version says which build of Warden this is.
package version

import "runtime/debug"

// release is set by the Makefile with -ldflags -X.
var release string

// String returns the release, or the module version that go install recorded.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
