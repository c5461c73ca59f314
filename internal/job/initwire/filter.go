package initwire

// FilterArg tells warden-init to load the seccomp filter in the file at FilterFD
// as it starts, and to ignore the one in Hello.
const FilterArg = "--filter"

// FilterFD is open only if warden-init was given [FilterArg].
const FilterFD = ControlFD + 1
