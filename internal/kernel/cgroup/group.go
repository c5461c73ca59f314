// Package cgroup limits, measures, freezes and kills containers through the
// cgroup files of either version. libcontainer makes a container's directories
// and device rules; everything after that is a plain read or write here, so a
// restarted server needs nothing but the stored Group.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// controller names a v1 hierarchy, as libcontainer does.
type controller = string

const (
	unified controller = "" // the v2 tree, which a hybrid host has too
	cpu     controller = "cpu"
	cpuacct controller = "cpuacct"
	devices controller = "devices"
	freezer controller = "freezer"
	memory  controller = "memory"
	pids    controller = "pids"
)

// Group is one container's cgroup. It holds the real directories, because on
// v1 Path is relative to the server's own cgroup, and a restarted server may
// sit in another.
type Group struct {
	// Path is the value for libcontainer's cgroups.Cgroup.Path.
	Path string `json:"path"`
	// Dirs has every directory that libcontainer makes for Path, by controller.
	// On v2 it has one, under the empty name.
	Dirs map[string]string `json:"dirs"`
}

func (g Group) v2() bool { return len(g.Dirs) == 1 && g.Dirs[unified] != "" }

// Validate checks that a stored group is that of the container with the given
// id, so that a damaged record cannot aim Kill or Remove at anything else.
func (g Group) Validate(id string) error {
	if filepath.Base(g.Path) != id || g.dir(pids) == "" {
		return fmt.Errorf("cgroup %q is not that of container %s", g.Path, id)
	}
	for _, dir := range g.Dirs {
		if !strings.HasPrefix(dir, root+"/") || filepath.Clean(dir) != dir || filepath.Base(dir) != id {
			return fmt.Errorf("%q is not a cgroup of container %s", dir, id)
		}
	}
	return nil
}

// dir returns the directory that holds c's files, or "" if there is none.
func (g Group) dir(c controller) string {
	if g.v2() {
		c = unified
	}
	return g.Dirs[c]
}

// file returns the path of one of c's files. Without a directory it returns
// "", which no call can open.
func (g Group) file(c controller, name string) string {
	dir := g.dir(c)
	if dir == "" {
		return ""
	}
	return dir + "/" + name
}

// Exists reports whether the group is in the kernel.
func (g Group) Exists() bool {
	return unix.Access(g.dir(pids), unix.F_OK) == nil
}

// Make makes the group's directories, for a container that has no process yet.
func (g Group) Make() error {
	for _, dir := range g.Dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return fmt.Errorf("make the container's cgroup: %w", err)
		}
	}
	return nil
}

// Remove kills whatever is left in the group and removes its directories,
// however few of them were made.
func (g Group) Remove(ctx context.Context) error {
	for c := range g.Dirs {
		dir := g.dir(c)
		err := poll(ctx, func() (bool, error) {
			switch err := unix.Rmdir(dir); {
			case err == nil, gone(err):
				return true, nil
			case !errors.Is(err, unix.EBUSY):
				return false, err
			}
			// On v1 a start that was cut short can leave a process in some
			// hierarchies only, so this one's own list counts.
			if _, err := signalAll(g.file(c, procsFile), unix.SIGKILL, 0); err != nil {
				return false, err
			}
			return false, g.thawIfPresent()
		})
		if err != nil {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
	return nil
}

// gone reports whether err means that the cgroup has been removed. A file
// opened just before that gives ENODEV.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
}
