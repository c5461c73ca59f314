package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/testing/testhost"
)

// A Host has its own network, mounts, cgroup, /tmp and /var/lib, and at most
// one server. It shares the test's other files.
type Host struct {
	Namespace
	// Outside is the rest of the world, as this host and its peers know it.
	Outside *Namespace
	*machine
}

// machine is what the views that For makes of one host have in common.
type machine struct {
	// IP is the host's address, at which the outside reaches it.
	IP string
	// Dir is the host's directory. What is mounted in it shows in the test too.
	Dir string
	// Socket and Depot are the server's paths, good in the test and on the host.
	Socket, Depot string

	lan      *lan
	port     string // the bridge's end of the uplink
	cgroup   testhost.Cgroup
	iptables Backend

	settings   map[string]any // by dotted key
	noConfig   bool
	serverEnv  []string
	program    []string
	configText *string
	server     atomic.Pointer[process]
	before     []string // the inventory when the server first started
	abandoned  bool
}

var hostCount atomic.Int32

// Start returns a new host whose server is serving.
func Start(t TB, options ...Option) *Host {
	t.Helper()
	h := New(t, options...)
	h.Start()
	return h
}

// New returns a new host whose server has not been started.
func New(t TB, options ...Option) *Host {
	t.Helper()
	return newHost(t, newLAN(t), options)
}

// Peer is New for a host on the same network as h, with the next address.
func (h *Host) Peer(options ...Option) *Host {
	h.t.Helper()
	return newHost(h.t, h.lan, options)
}

// For returns a view of h that reports to t, which is a subtest.
func (h *Host) For(t TB) *Host {
	view, outside := *h, *h.Outside
	view.t, outside.t, view.Outside = t, t, &outside
	return &view
}

func newHost(t TB, l *lan, options []Option) *Host {
	t.Helper()
	run, err := testhost.RunCgroup()
	must(t, err)
	name := fmt.Sprintf("h%d", hostCount.Add(1))
	dir := filepath.Join(os.TempDir(), "hosts", name)
	ctx, cancel := newContext()
	outside := l.outside
	outside.t = t
	h := &Host{Namespace{t: t, ctx: ctx}, &outside, &machine{
		Dir: dir, lan: l, cgroup: run.Child(name), iptables: defaultBackend(),
		settings: map[string]any{}, program: []string{Binary("wardend")},
	}}
	t.Cleanup(func() {
		cancel()
		if err := h.dismantle(); err != nil {
			t.Errorf("dismantle the host: %v", err)
		}
	})
	h.Configure(h.defaults(name)...)
	h.Configure(options...)
	must(t, h.makeCgroup())
	must(t, h.makeNamespaces())
	must(t, h.connect())
	must(t, h.installIptables())
	t.Cleanup(h.finish)
	return h
}

func (h *Host) defaults(name string) []Option {
	options := []Option{
		Set(socketKey, filepath.Join(h.Dir, "tmp", "warden.sock")),
		Set(depotKey, filepath.Join(h.Dir, "lib", "warden")),
	}
	if CgroupV2() {
		options = append(options, Set(cgroupKey, "/"+name+"/warden"))
	}
	if testing.Testing() {
		// Enough for both ways of making a container to be taken.
		options = append(options, Set("server.warm_containers", 1), Set("server.extra_warm_containers", 0))
	}
	return options
}

func (h *Host) makeCgroup() error {
	if err := h.cgroup.Make(); err != nil || !CgroupV2() {
		return err
	}
	return errors.Join(h.cgroup.Delegate(), h.cgroup.Child(serverLeaf).Make())
}

// mountsMu keeps hosts from being made while another is half made or half gone.
var mountsMu sync.Mutex

func (h *Host) makeNamespaces() error {
	mountsMu.Lock()
	defer mountsMu.Unlock()
	tmp := filepath.Join(h.Dir, "tmp")
	if err := errors.Join(
		os.MkdirAll(filepath.Join(h.Dir, "lib"), 0o755),
		os.Mkdir(tmp, 0o755), os.Chmod(tmp, os.ModeSticky|0o777),
		// Shared, as every mount is under systemd.
		bind(h.Dir, h.Dir, unix.MS_SHARED),
	); err != nil {
		return err
	}
	return onDisposableThread(func() (err error) {
		if h.net, err = unshareNetwork(); err != nil {
			return err
		}
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("make mount namespace: %w", err)
		}
		if h.mnt, err = openThreadNamespace("mnt"); err != nil {
			return err
		}
		coverTmp := func() error { return bind(tmp, "/tmp", unix.MS_PRIVATE) }
		if strings.HasPrefix(Checkout(), "/tmp/") {
			err = testhost.Preserving(Checkout(), coverTmp)
		} else {
			err = coverTmp()
		}
		return errors.Join(err, h.dropOtherHosts(), testhost.MountSysfs(),
			bind(filepath.Join(h.Dir, "lib"), "/var/lib", unix.MS_PRIVATE))
	})
}

// dropOtherHosts unmounts this thread's copies of other hosts' directories,
// which would keep their loop devices busy.
func (h *Host) dropOtherHosts() error {
	dirs, err := filepath.Glob(filepath.Join(filepath.Dir(h.Dir), "*"))
	for _, dir := range dirs {
		if dir != h.Dir {
			err = errors.Join(err, detach(dir))
		}
	}
	return err
}

func bind(source, target string, propagation uintptr) error {
	err := unix.Mount(source, target, "", unix.MS_BIND, "")
	if err == nil {
		err = unix.Mount("", target, "", propagation, "")
	}
	if err != nil {
		return fmt.Errorf("bind %s to %s: %w", source, target, err)
	}
	return nil
}

// detach unmounts the tree at dir, if there is one, from this namespace alone.
func detach(dir string) error {
	if mounted, _ := mountinfo.Mounted(dir); !mounted {
		return nil
	}
	if err := errors.Join(unix.Mount("", dir, "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Unmount(dir, unix.MNT_DETACH)); err != nil {
		return fmt.Errorf("unmount %s: %w", dir, err)
	}
	return nil
}

// dismantle removes the host by force, however much of it was made.
func (h *Host) dismantle() error {
	var err error
	for _, group := range h.cgroups() {
		err = errors.Join(err, group.Remove())
	}
	mountsMu.Lock()
	defer mountsMu.Unlock()
	err = errors.Join(err, testhost.DetachLoops(h.Dir))
	_, _ = h.net.Close(), h.mnt.Close() // Either may be nil.
	if detachErr := detach(h.Dir); detachErr != nil {
		return errors.Join(err, detachErr)
	}
	return errors.Join(err, os.RemoveAll(h.Dir))
}

// cgroups returns the host's cgroup and, if it lies elsewhere, its containers'.
func (h *Host) cgroups() []testhost.Cgroup {
	if _, set := h.settings[cgroupKey]; CgroupV2() && (h.noConfig || !set) {
		return []testhost.Cgroup{h.cgroup, h.cgroup.Child("../warden")}
	}
	return []testhost.Cgroup{h.cgroup}
}

// LimitMemory caps what the server and its containers use together.
func (h *Host) LimitMemory(bytes uint64) {
	h.t.Helper()
	must(h.t, h.cgroup.LimitMemory(bytes))
}

// Cgroups lists the cgroup directories, in all hierarchies, that the server made.
func (h *Host) Cgroups() []string {
	var dirs []string
	for _, group := range h.cgroups() {
		dirs = append(dirs, group.Tree()...)
	}
	ours := append(h.cgroup.Child(serverLeaf), h.cgroup...)
	return slices.DeleteFunc(dirs, func(dir string) bool { return slices.Contains(ours, dir) })
}

// Procs lists the processes of the server and of its containers.
func (h *Host) Procs() []int {
	var pids []int
	for _, group := range h.cgroups() {
		pids = append(pids, group.Procs()...)
	}
	return pids
}
