package cgroup

import "testing"

func TestRejoiningLeavesTheProcessWhereItWas(t *testing.T) {
	before, err := read("/proc/self/cgroup")
	must(t, err)
	must(t, rejoinOwn())
	after, err := read("/proc/self/cgroup")
	must(t, err)
	if after != before {
		t.Errorf("it moved from\n%s\nto\n%s", before, after)
	}
}
