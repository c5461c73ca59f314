package integration_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

type jsonObject = map[string]json.RawMessage

func editJSON(t *testing.T, path string, edit func(jsonObject)) {
	t.Helper()
	var object jsonObject
	mustDo(t, json.Unmarshal(must(os.ReadFile(path))(t), &object))
	edit(object)
	mustDo(t, os.WriteFile(path, must(json.Marshal(object))(t), 0o600))
}

// processesOf returns the host's pids of a container's processes.
func processesOf(h *harness.Host, id string) []int {
	pids := slices.DeleteFunc(h.Procs(), func(pid int) bool {
		cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
		return !strings.Contains(string(cgroups), id)
	})
	slices.Sort(pids)
	return slices.Compact(pids)
}

func TestRecoveryKeepsEverything(t *testing.T) {
	for name, stop := range map[string]func(*harness.Host){"drain": (*harness.Host).Drain, "kill": (*harness.Host).Kill} {
		t.Run(name, func(t *testing.T) {
			h := harness.Start(t, onBusybox(t))
			gone := h.Create(nil)
			c := h.Create(&proto.CreateRequest{Handle: new("kept"), Limits: &proto.Limits{MemoryBytes: new(uint64(64 << 20))}})
			stopped := h.Create(nil)
			url := servePage(t, h, c, "still here")
			port, _ := c.NetIn()
			job := c.Spawn("echo before; until [ -e go ]; do sleep 0.05; done; echo after; exit 9")
			mustDo(t, c.Client.Stop(h.Context(), &proto.StopRequest{Handle: &stopped.Handle}))
			gone.Destroy()
			before := c.Info()

			stop(h)
			mustDo(t, checkPage(h, url, "still here"))
			renamed := filepath.Join(h.Depot, "renamed")
			h.Sh(`mv "$1" "$2"`, before.GetContainerPath(), renamed)
			h.Start()

			mustList(t, h, "kept", stopped.Handle)
			mustDo(t, checkPage(h, url, "still here"))
			if after := c.Info(); after.GetContainerPath() != renamed || after.GetContainerIp() != before.GetContainerIp() ||
				!slices.Equal(after.GetJobIds(), before.GetJobIds()) || after.GetMemoryStat().GetHierarchicalMemoryLimit() != 64<<20 {
				t.Errorf("before %v\nafter %v", before, after)
			}
			if state := stopped.Info().GetState(); state != "stopped" {
				t.Errorf("the stopped container is %s", state)
			}
			if next := c.Spawn("touch go"); next <= job {
				t.Errorf("job %d came after job %d", next, job)
			}
			if res := c.Link(job); res.GetStdout() != "before\nafter\n" || res.GetExitStatus() != 9 {
				t.Errorf("the job gave %q and %d", res.GetStdout(), res.GetExitStatus())
			}
			// The pools go on past the highest in use, not from the gap that gone left.
			fresh := h.Create(nil)
			if uid, highest := fresh.Output("id -u"), c.Output("id -u"); uid <= highest {
				t.Errorf("uid %s came after %s", uid, highest)
			}
			if next, _ := fresh.NetIn(); next != port+1 {
				t.Errorf("port %d came after %d", next, port)
			}
			awaitNoLeftovers(t, h, gone.Handle)
		})
	}
}

func TestRecoveryClearsTheDeadAndNothingElse(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	rebooted, unfinished, healthy := h.Create(nil), h.Create(nil), h.Create(nil)
	servePage(t, h, unfinished, "doomed")
	rebooted.NetIn()
	h.Kill()

	for _, pid := range processesOf(h, rebooted.Handle) {
		mustDo(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	editJSON(t, filepath.Join(h.Depot, rebooted.Handle, "snapshot.json"), func(s jsonObject) {
		boot := strings.TrimSpace(string(must(os.ReadFile("/proc/sys/kernel/random/boot_id"))(t)))
		s["allocation"] = []byte(strings.Replace(string(s["allocation"]), boot, "an-earlier-boot", 1))
	})
	mustDo(t, os.Remove(filepath.Join(h.Depot, unfinished.Handle, "snapshot.json")))
	foreign := filepath.Join(h.Depot, "0123456789a")
	mustDo(t, os.MkdirAll(filepath.Join(foreign, "precious"), 0o755))
	h.Start()

	mustList(t, h, healthy.Handle)
	awaitNoLeftovers(t, h, rebooted.Handle)
	awaitNoLeftovers(t, h, unfinished.Handle)
	mustDo(t, os.Remove(filepath.Join(foreign, "precious")))
	mustDo(t, os.Remove(foreign))
}

func TestReusedPidIsNeverSignalled(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	c := h.Create(nil)
	init := processesOf(h, c.Handle)[0]
	h.Kill()
	mustDo(t, syscall.Kill(init, syscall.SIGKILL))
	harness.WaitFor(t, "init to be reaped", func() bool { return syscall.Kill(init, 0) != nil })

	// The tests have a PID namespace of their own, whose counter this is.
	var innocent int
	harness.WaitFor(t, "the pid to be reused", func() bool {
		mustDo(t, os.WriteFile("/proc/sys/kernel/ns_last_pid", []byte(strconv.Itoa(init-1)), 0))
		process := must(os.StartProcess("/bin/sleep", []string{"sleep", "1000"}, &os.ProcAttr{}))(t)
		t.Cleanup(func() { _ = process.Kill(); _, _ = process.Wait() })
		innocent = process.Pid
		return innocent == init
	})
	h.Start()
	harness.WaitFor(t, "the container to stop", func() bool { return c.Info().GetState() == "stopped" })
	c.Destroy()
	awaitNoLeftovers(t, h, c.Handle)
	if reaped, err := syscall.Wait4(innocent, nil, syscall.WNOHANG, nil); reaped != 0 || err != nil {
		t.Errorf("the process with init's pid has ended: %v", err)
	}
}

func TestDamagedSnapshot(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	running, dead, healthy := h.Create(&proto.CreateRequest{Handle: new("named")}), h.Create(nil), h.Create(nil)
	url := servePage(t, h, running, "kept")
	dir := running.Info().GetContainerPath()
	id, snapshot := filepath.Base(dir), filepath.Join(dir, "snapshot.json")
	good := must(os.ReadFile(snapshot))(t)
	h.Drain()

	mustDo(t, os.WriteFile(snapshot, good[:len(good)/2], 0o600))
	mustDo(t, os.WriteFile(filepath.Join(h.Depot, dead.Handle, "snapshot.json"), nil, 0o600))
	mustDo(t, syscall.Kill(processesOf(h, dead.Handle)[0], syscall.SIGKILL))
	harness.WaitFor(t, "init to end", func() bool { return len(processesOf(h, dead.Handle)) == 0 })
	h.Start()

	mustList(t, h, id, healthy.Handle)
	mustDo(t, checkPage(h, url, "kept"))
	if !strings.Contains(h.Log(), snapshot) {
		t.Error("the log does not name the damaged file")
	}
	if events := must(h.Client().Info(h.Context(), id))(t).GetEvents(); !slices.Equal(events, []string{"snapshot damaged"}) {
		t.Errorf("the events are %q", events)
	}
	if _, address := healthy.NetIn(); "http://"+address == url {
		t.Error("the damaged container's port was given away")
	}
	awaitNoLeftovers(t, h, dead.Handle)

	h.Drain()
	mustDo(t, os.WriteFile(snapshot, good, 0o600))
	h.Start()
	mustList(t, h, "named", healthy.Handle)
}

func TestCrashCompletesADestroy(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	c.Spawn("trap '' TERM; touch ready; exec sleep 1000")
	harness.WaitFor(t, "the trap", func() bool { return c.Run("test -e ready").Status == 0 })
	h.Connect().Send(&proto.DestroyRequest{Handle: &c.Handle})
	harness.WaitFor(t, "the Destroy to begin", func() bool { return c.Info().GetState() == "stopped" })
	h.Kill()
	h.Start()
	mustList(t, h)
	awaitNoLeftovers(t, h, c.Handle)
}

func TestRecoveryUnderAnotherConfiguration(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	old := h.Create(nil)
	url := servePage(t, h, old, "old")
	h.Restart(harness.Set("user.pool_start_uid", 30000), harness.Set("network.pool_network", "10.253.0.0/24"))
	mustDo(t, checkPage(h, url, "old"))
	const hostRoot = "awk '$1 == 0 { print $2 }' /proc/self/uid_map"
	if ours, theirs := h.Create(nil).Output(hostRoot), old.Output(hostRoot); ours == theirs {
		t.Errorf("two containers' roots are both uid %s", ours)
	}
}

func TestFullDisk(t *testing.T) {
	h := harness.New(t, onBusybox(t), noWarm())
	h.Sh(`truncate -s 64M "$1.img" && mkfs.ext4 -q -m 0 -b 4096 "$1.img" && mkdir "$1" && mount -o loop "$1.img" "$1" && rmdir "$1/lost+found"`, h.Depot)
	h.Start()
	c, doomed := h.Create(nil), h.Create(nil)
	url := servePage(t, h, c, "up")
	filler := filepath.Join(h.Depot, "filler")
	h.Sh(`for i in 1 2 3; do dd if=/dev/zero bs=4k >>"$1" 2>/dev/null || sync -f "$1"; done`, filler)

	if refusal := mustRefuse(t, h.Connect().Call(&proto.CreateRequest{}), "no space left"); refusal.GetData() == "" {
		t.Errorf("no advice in %v", refusal)
	}
	c.NetIn()
	if mappings := c.Info().GetMappings(); len(mappings) != 2 {
		t.Errorf("the mappings are %v", mappings)
	}
	doomed.Destroy()
	awaitNoLeftovers(t, h, doomed.Handle)
	mustDo(t, checkPage(h, url, "up"))
	mustDo(t, os.Remove(filler))
	h.Create(nil).Output("true")
}

func TestNoFreeDescriptors(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	first, second, conn := h.Create(nil), h.Create(nil), h.Connect()
	first.NetIn()
	mustPing(t, conn)

	// The lowest free number becomes the limit.
	free := uint64(0)
	for ; ; free++ {
		if _, err := os.Lstat(fmt.Sprintf("/proc/%d/fd/%d", h.Pid(), free)); err != nil {
			break
		}
	}
	var usual unix.Rlimit
	mustDo(t, unix.Prlimit(h.Pid(), unix.RLIMIT_NOFILE, nil, &usual))
	mustDo(t, unix.Prlimit(h.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: free, Max: usual.Max}, nil))

	if refusal := mustRefuse(t, conn.Call(&proto.CreateRequest{}), "too many open files"); !strings.Contains(refusal.GetData(), "nofile") {
		t.Errorf("no advice in %v", refusal)
	}
	if reply := h.Connect().Call(&proto.DestroyRequest{Handle: &first.Handle}); fmt.Sprint(reply) != "" {
		t.Fatalf("Destroy on a new connection got %v", reply)
	}
	awaitNoLeftovers(t, h, first.Handle)
	harness.WaitFor(t, "a connection to be turned away", func() bool {
		refusal, _ := h.Connect().Call(&proto.PingRequest{}).(*proto.ErrorResponse)
		return strings.Contains(refusal.GetMessage(), "too many open files")
	})
	if reply := conn.Call(&proto.DestroyRequest{Handle: &second.Handle}); fmt.Sprint(reply) != "" {
		t.Fatalf("Destroy got %v", reply)
	}
	mustDo(t, unix.Prlimit(h.Pid(), unix.RLIMIT_NOFILE, &usual, nil))
	h.Create(nil).Output("true")
}

func TestCopyOfADirectoryIsLeftAlone(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	url := servePage(t, h, c, "original")
	h.Drain()
	h.Sh(`cd "$1" && mkdir 0 && cp "$2"/*.json 0`, h.Depot, c.Handle)
	h.Start()
	c.Output("true")
	mustDo(t, checkPage(h, url, "original"))
	h.Sh(`cd "$1" && rm 0/snapshot.json 0/allocation.json && rmdir 0`, h.Depot)
}

func TestRefusedRuleCutShortByACrashIsUndone(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	mustDo(t, c.Client.NetOut(h.Context(), &proto.NetOutRequest{Handle: &c.Handle, Port: new(uint32(4321))}))
	marker := harness.TempDir(t) + "/refused"
	h.Shim("iptables-restore", fmt.Sprintf(`rules=$(cat)
		case $rules in *"-j LOG"*) [ -e %[1]s ] || { touch %[1]s; kill -9 $PPID; }; exit 1; esac
		printf '%%s\n' "$rules" | "$REAL" "$@"`, marker))
	h.Connect().Send(&proto.NetOutRequest{Handle: &c.Handle, Port: new(uint32(8765)), Log: new(true)})
	h.Wait()
	h.Start()
	if rules := h.Rules(); !strings.Contains(rules, "4321") || strings.Contains(rules, "8765") {
		t.Errorf("the rules are\n%s", rules)
	}
	c.NetIn()
}

func TestStopIsAcknowledgedOnlyOnceSaved(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	obstacle := filepath.Join(c.Info().GetContainerPath(), "snapshot.json.new")
	mustDo(t, os.MkdirAll(obstacle+"/full", 0o755))
	stop := &proto.StopRequest{Handle: &c.Handle}
	mustFail(t, c.Client.Stop(h.Context(), stop), "save the container's snapshot")
	mustDo(t, os.RemoveAll(obstacle))
	mustDo(t, c.Client.Stop(h.Context(), stop))
	h.Kill()
	h.Start()
	if state := c.Info().GetState(); state != "stopped" {
		t.Errorf("the container is %s", state)
	}
}

func TestDestroyAnswersWaitersWhenInitDoesNot(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c, conn := h.Create(nil), h.Connect()
	init := processesOf(h, c.Handle)[0]
	job := c.Spawn("echo hi; exec sleep 1000")
	conn.Call(&proto.StreamRequest{Handle: &c.Handle, JobId: &job})
	mustDo(t, syscall.Kill(init, syscall.SIGSTOP))
	c.Destroy()
	if res, _ := conn.Receive().(*proto.StreamResponse); res.GetExitStatus() != 255 || res.GetInfo() == nil {
		t.Errorf("the Stream got %v", res)
	}
}
