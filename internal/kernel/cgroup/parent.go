package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	cgroupv1 "github.com/opencontainers/cgroups/fs"
	"github.com/opencontainers/cgroups/systemd"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

const (
	root        = "/sys/fs/cgroup"
	defaultName = "warden"
	// madeMark is an extended attribute on each directory that Prepare made, so
	// that Close knows them after a restart too.
	madeMark = "trusted.warden"

	parentAdvice = "set server.cgroup_parent to a writable cgroup that holds no processes"
)

// Parent is the cgroup that holds the containers' groups.
type Parent struct {
	self      Group
	isDefault bool
	scope     *scope // nil unless systemd delegates the parent
}

// OpenParent works out where containers' groups go, and writes nothing. A
// relative path lies beneath the server's own cgroup on v1 and beside it on v2,
// where a cgroup that holds processes cannot hand controllers down. With none
// configured, the parent is "warden" on v1, and on v2 a systemd scope named
// after depot or, without systemd, "/warden".
func OpenParent(configured, depot string) (*Parent, error) {
	if slices.Contains(strings.Split(configured, "/"), "..") || filepath.Clean(configured) == "." && configured != "" {
		return nil, fault.Advise(fmt.Errorf("cgroup parent %q does not name a cgroup", configured), parentAdvice)
	}
	p := &Parent{isDefault: configured == ""}
	var err error
	switch {
	case !cgroups.IsCgroup2UnifiedMode():
		p.self, err = locateV1(cmp.Or(configured, defaultName))
	case configured == "" && systemd.IsRunningSystemd():
		p.scope = newScope(depot)
		p.self, err = locateV2(p.scope.path())
	default:
		p.self, err = locateV2(cmp.Or(configured, "/"+defaultName))
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// locateV1 asks libcontainer's own manager, so that no hierarchy is missed.
func locateV1(path string) (Group, error) {
	const advice = "mount the cpu, cpuacct, devices, freezer, memory and pids controllers under " + root
	manager, err := cgroupv1.NewManager(&cgroups.Cgroup{Path: path, Resources: &cgroups.Resources{}}, nil)
	if err != nil {
		return Group{}, fault.Advise(fmt.Errorf("find the cgroup hierarchies: %w", err), advice)
	}
	dirs := manager.GetPaths()
	for _, c := range []controller{cpu, cpuacct, devices, freezer, memory, pids} {
		if !strings.HasPrefix(dirs[c], root+"/") {
			return Group{}, fault.Advise(fmt.Errorf("the %s cgroup controller is not mounted under %s", c, root), advice)
		}
	}
	return Group{Path: filepath.Clean(path), Dirs: dirs}, nil
}

func locateV2(path string) (Group, error) {
	if !filepath.IsAbs(path) {
		own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
		if err != nil {
			return Group{}, fmt.Errorf("find the server's own cgroup: %w", err)
		}
		path = filepath.Join("/", filepath.Dir(own[unified]), path)
	}
	return Group{Path: filepath.Clean(path), Dirs: map[string]string{unified: filepath.Join(root, path)}}, nil
}

// Group returns the group of the container with the given id, made or not.
func (p *Parent) Group(id string) Group {
	g := Group{Path: filepath.Join(p.self.Path, id), Dirs: make(map[string]string, len(p.self.Dirs))}
	for c, dir := range p.self.Dirs {
		g.Dirs[c] = filepath.Join(dir, id)
	}
	return g
}

// Prepare makes the parent and sees that its children get their controllers.
func (p *Parent) Prepare() error {
	if p.scope != nil {
		if err := p.scope.start(); err != nil {
			return fault.Advise(fmt.Errorf("get a cgroup from systemd: %w", err), parentAdvice)
		}
	}
	for _, dir := range p.self.Dirs {
		if err := makeMarked(dir); err != nil {
			return fault.Advise(fmt.Errorf("make the containers' cgroup: %w", err), parentAdvice)
		}
	}
	if p.self.v2() {
		return handDown(p.self.Dirs[unified])
	}
	return nil
}

// Close removes what Prepare made, unless it still holds a group.
func (p *Parent) Close() {
	if p.scope != nil {
		p.scope.stopIfEmpty()
		return
	}
	for _, dir := range p.self.Dirs {
		// The default parent is ours even unmarked: servers can share it, and
		// libcontainer makes it again after one of them has removed it.
		for ours := p.isDefault || marked(dir); ours && unix.Rmdir(dir) == nil; ours = marked(dir) {
			dir = filepath.Dir(dir)
		}
	}
}

func makeMarked(dir string) error {
	err := os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		if err := makeMarked(filepath.Dir(dir)); err != nil {
			return err
		}
		err = os.Mkdir(dir, 0o755)
	}
	if err == nil {
		_ = unix.Setxattr(dir, madeMark, []byte("1"), 0) // unmarked, it only outlives the server
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func marked(dir string) bool {
	_, err := unix.Getxattr(dir, madeMark, nil)
	return err == nil
}

// handDown enables the controllers for dir's children, and on the way to dir
// where needed. libcontainer tries this too, but hides a failure.
func handDown(dir string) error {
	// Memory goes first: a cgroup that holds processes refuses it, but would
	// take the other two and turn into the root of a threaded tree.
	for _, c := range []controller{memory, cpu, pids} {
		if err := enable(dir, c); err != nil {
			return err
		}
	}
	return nil
}

func enable(dir string, c controller) error {
	available, err := read(dir + "/cgroup.controllers")
	if err != nil {
		return err
	}
	if !slices.Contains(strings.Fields(available), c) {
		if dir == root {
			return fault.Advise(fmt.Errorf("the %s cgroup controller is not available", c),
				"enable it in the kernel, or delegate it to the container that the server runs in")
		}
		if err := enable(filepath.Dir(dir), c); err != nil {
			return err
		}
	}
	err = write(dir+"/cgroup.subtree_control", "+"+c)
	if errors.Is(err, unix.EBUSY) {
		return fault.Advise(fmt.Errorf("cgroup %s holds processes, so it cannot hand the %s controller down", dir, c),
			"move them into a cgroup of their own, or "+parentAdvice)
	} else if err != nil {
		return fault.Advise(err, parentAdvice)
	}
	return nil
}
