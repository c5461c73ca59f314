package testhost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// A Cgroup is one directory in each mounted hierarchy. It shares no code with
// the server's cgroup package, whose work it checks and cleans up after.
type Cgroup []string

// Unified reports whether the machine runs cgroup v2 alone.
func Unified() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

// RunCgroup returns the cgroup that Enter made, where tests may make others.
func RunCgroup() (Cgroup, error) {
	if os.Getenv(stageVariable) != stageWorker {
		return nil, errors.New("not confined: call testhost.Enter first")
	}
	if Unified() {
		return Cgroup{cgroupRoot}, nil
	}
	return OwnCgroup()
}

// OwnCgroup returns the cgroup of the calling process.
func OwnCgroup() (Cgroup, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cgroupRoot))
	if err != nil {
		return nil, err
	}
	var own Cgroup
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		controller, _, _ := strings.Cut(controllers, ",")
		i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			if controller == "" {
				return m.FSType == "cgroup2"
			}
			return m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), controller)
		})
		if i >= 0 {
			own = append(own, filepath.Join(mounts[i].Mountpoint, strings.TrimPrefix(path, mounts[i].Root)))
		}
	}
	if len(own) == 0 {
		return nil, fmt.Errorf("no cgroup hierarchy is mounted at %s", cgroupRoot)
	}
	return own, nil
}

// Child names a cgroup beneath g, without making it.
func (g Cgroup) Child(name string) Cgroup {
	child := make(Cgroup, len(g))
	for i, dir := range g {
		child[i] = filepath.Join(dir, name)
	}
	return child
}

// Make creates g, whose parent must exist.
func (g Cgroup) Make() error {
	for _, dir := range g {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		// A v1 cpuset admits no process until it has CPUs and memory nodes.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(dir, "..", name)); err == nil && !Unified() {
				if err := write(dir, name, string(value)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// Join moves the calling process into g.
func (g Cgroup) Join() error {
	for _, dir := range g {
		if err := write(dir, "cgroup.procs", "0"); err != nil {
			return err
		}
	}
	return nil
}

// Delegate enables all of g's controllers for its children. It needs cgroup v2.
func (g Cgroup) Delegate() error {
	available, err := os.ReadFile(filepath.Join(g[0], "cgroup.controllers"))
	if err != nil {
		return err
	}
	// One write, so that a refusal leaves none enabled.
	var request strings.Builder
	for controller := range strings.FieldsSeq(string(available)) {
		request.WriteString("+" + controller + " ")
	}
	return write(g[0], "cgroup.subtree_control", request.String())
}

// LimitMemory caps the memory of g and of everything beneath it.
func (g Cgroup) LimitMemory(bytes uint64) error {
	name := "memory.limit_in_bytes"
	if Unified() {
		name = "memory.max"
	}
	for _, dir := range g {
		if err := write(dir, name, strconv.FormatUint(bytes, 10)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.New("no cgroup hierarchy has the memory controller")
}

// Tree lists the directories of g and of everything beneath it, parents first.
func (g Cgroup) Tree() []string {
	var dirs []string
	for _, top := range g {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil // Cgroups may go during the walk.
		})
	}
	return dirs
}

// Procs lists the processes in g and beneath it.
func (g Cgroup) Procs() []int {
	var pids []int
	for _, dir := range g.Tree() {
		list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for field := range strings.FieldsSeq(string(list)) {
			// A process of another PID namespace is listed as 0.
			if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// Kill sends SIGKILL to the processes in g and beneath it, frozen ones too.
func (g Cgroup) Kill() {
	for _, pid := range g.Procs() {
		_ = unix.Kill(pid, unix.SIGKILL) // It may have just ended.
	}
	g.thaw()
}

func (g Cgroup) thaw() {
	for _, dir := range g.Tree() {
		_ = write(dir, "freezer.state", "THAWED") // Only the v1 freezer has this file.
	}
}

// Remove kills what is in g and removes it with everything beneath it.
func (g Cgroup) Remove() error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		g.Kill()
		var failure error
		for _, dir := range slices.Backward(g.Tree()) {
			if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
				failure = fmt.Errorf("remove cgroup %s: %w", dir, err)
			}
		}
		if failure == nil || time.Now().After(deadline) {
			return failure
		}
	}
}

func write(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
