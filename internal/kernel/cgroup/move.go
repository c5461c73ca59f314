package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/opencontainers/cgroups"
)

// rejoining is held while ExpectMove's work is under way.
var rejoining sync.Mutex

// ExpectMove shortens a move of a process between cgroups that follows soon.
//
// The first move after a pause waits for an RCU grace period, which is several
// clock ticks, and moves close behind it do not. So the caller's process moves to
// where it already is, in the background.
func ExpectMove() {
	if rejoining.TryLock() {
		go func() {
			defer rejoining.Unlock()
			_ = rejoinOwn() // A failure costs only the wait.
		}()
	}
}

func rejoinOwn() error {
	dir, err := ownDir()
	if err != nil {
		return err
	}
	// In a cgroup namespace that the mount does not match, the path names another cgroup.
	file := filepath.Join(dir, procsFile)
	procs, err := readProcs(file)
	if err != nil {
		return err
	}
	if !listed(procs, os.Getpid()) {
		return fmt.Errorf("%s is not this process's cgroup", dir)
	}
	return write(file, "0")
}

// ownDir returns this process's cgroup in one hierarchy.
func ownDir() (string, error) {
	if !cgroups.IsCgroup2UnifiedMode() {
		return cgroups.GetOwnCgroupPath(freezer)
	}
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	return filepath.Join(root, own[unified]), err
}
