package integration_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// jobGate is a script that waits for jobOpenGate.
const jobGate = "until [ -e /tmp/gate ]; do sleep 0.02; done\n"

func jobOpenGate(c *harness.Container) { c.Output("touch /tmp/gate") }

func jobWant[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func jobRefused(t *testing.T, err error, text string) {
	t.Helper()
	if _, refusal := errors.AsType[*client.Error](err); !refusal || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a refusal with %q", err, text)
	}
}

func jobAwaitEnd(t *testing.T, c *harness.Container, job uint32) {
	t.Helper()
	harness.WaitFor(t, "the job's end", func() bool { return !slices.Contains(c.Info().GetJobIds(), uint64(job)) })
}

// jobContainerWithShare returns a container whose /shared is a directory of the
// test, through which jobs can be told things while no server runs.
func jobContainerWithShare(t *testing.T, h *harness.Host) (*harness.Container, string) {
	dir := harness.TempDir(t)
	mount := &proto.CreateRequest_BindMount{SrcPath: &dir, DstPath: new("/shared"), Mode: proto.CreateRequest_BindMount_RO.Enum()}
	return h.Create(&proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{mount}}), dir
}

func TestJobSurroundings(t *testing.T) {
	h := harness.Start(t, harness.Env("LANG=C.UTF-8", "SECRET=1"))
	c := h.Create(nil)
	const environment = `tr '\0' '\n' </proc/$$/environ | sort; pwd; id -un; id -Gn`
	jobWant(t, "vcap", c.Run(environment).Stdout, "HOME=/home/vcap\nLANG=C.UTF-8\nPATH=/bin:/usr/bin\nUSER=vcap\n/home/vcap\nvcap\nvcap\n")
	jobWant(t, "root", c.RunAsRoot(environment).Stdout, "HOME=/root\nLANG=C.UTF-8\nPATH=/sbin:/bin:/usr/sbin:/usr/bin\nUSER=root\n/root\nroot\nroot\n")
	for what, check := range map[string][2]string{
		"shell":           {"echo $0 ${BASH_VERSION:+bash}", "/bin/bash bash\n"},
		"script on stdin": {"read line\nfrom stdin\necho $line", "from stdin\n"},
		"session":         {"set -- $(cat /proc/$$/stat); echo $(($5 == $$)) $(($6 == $$))", "1 1\n"},
		"descriptors":     {"ls /proc/$$/fd; true", "0\n1\n2\n"},
		"signals":         {"exec grep -E '^Sig(Blk|Ign)' /proc/self/status", "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"},
		"OOM score":       {"cat /proc/$$/oom_score_adj", "1000\n"},
		"capabilities":    {"grep CapEff /proc/$$/status", "CapEff:\t0000000000000000\n"},
		"/dev/stdout":     {"echo again >/dev/stdout", "again\n"},
		"any bytes":       {`printf '\0\377\r\n'`, "\x00\xff\r\n"},
		"long script":     {"#" + strings.Repeat("x", 2<<20) + "\necho end", "end\n"},
	} {
		jobWant(t, what, c.Run(check[0]), harness.Result{Stdout: check[1]})
	}
	h.Restart(harness.Env("LANG="))
	jobWant(t, "default LANG", c.Run("echo $LANG").Stdout, "en_US.UTF-8\n")

	busybox := h.Create(&proto.CreateRequest{Rootfs: new(harness.Busybox(t))})
	jobWant(t, "without bash", busybox.Run("echo $0; exit 4"), harness.Result{Status: 4, Stdout: "/bin/sh\n"})
}

func TestJobRlimits(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	limits := func(asked *proto.ResourceLimits) map[string]string {
		res := must(c.Client.Run(h.Context(), &proto.RunRequest{Handle: &c.Handle, Script: new("cat /proc/self/limits"), Rlimits: asked}))(t)
		found := map[string]string{}
		for _, line := range strings.Split(res.GetStdout(), "\n")[1:16] {
			name, values := strings.TrimSpace(line[4:26]), strings.Fields(line[26:])
			jobWant(t, "soft limit of "+name, values[0], values[1])
			found[name] = values[1]
		}
		return found
	}
	expect := func(got, want map[string]string) {
		t.Helper()
		for name, value := range want {
			jobWant(t, name, got[name], value)
		}
	}
	expect(limits(&proto.ResourceLimits{
		As: new(uint64(1 << 32)), Core: new(uint64(0)), Cpu: new(uint64(103)), Data: new(uint64(1 << 31)), Fsize: new(uint64(105)),
		Locks: new(uint64(106)), Memlock: new(uint64(107)), Msgqueue: new(uint64(108)), Nofile: new(uint64(110)),
		Nproc: new(uint64(111)), Rss: new(uint64(112)), Sigpending: new(uint64(114)), Stack: new(uint64(1 << 20)),
	}), map[string]string{
		"address space": "4294967296", "cpu time": "103", "data size": "2147483648", "file size": "105", "file locks": "106",
		"locked memory": "107", "msgqueue size": "108", "open files": "110", "processes": "111", "resident set": "112",
		"pending signals": "114", "stack size": "1048576",
	})
	expect(limits(nil), map[string]string{
		"core file size": "0", "nice priority": "0", "realtime priority": "0", "open files": "1024", "processes": "1024",
		"pending signals": "1024", "locked memory": "65536", "msgqueue size": "819200", "stack size": "8388608",
		"address space": "unlimited", "cpu time": "unlimited", "data size": "unlimited", "file size": "unlimited",
		"file locks": "unlimited", "resident set": "unlimited",
	})
	_, err := c.Client.Spawn(h.Context(), &proto.SpawnRequest{Handle: &c.Handle, Script: new(""), Rlimits: &proto.ResourceLimits{Nofile: new(uint64(1 << 40))}})
	jobRefused(t, err, "rlimit nofile")

	h.Restart(harness.Set("server.container_rlimits.nofile", 2000), harness.Set("server.container_rlimits.nproc", 300), harness.Set("server.container_rlimits.stack", -1))
	expect(limits(&proto.ResourceLimits{Nproc: new(uint64(200))}), map[string]string{"open files": "2000", "processes": "200", "stack size": "unlimited"})
}

func TestJobEnd(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	jobWant(t, "exit", c.Run("echo out; echo err >&2; exit 254"), harness.Result{Status: 254, Stdout: "out\n", Stderr: "err\n"})
	jobWant(t, "signal", c.Run("kill -TERM $$").Status, 255)

	// The child outlives the job, and can still write to the job's output.
	jobWant(t, "with a child", c.Run("("+jobGate+"head -c 1000000 /dev/zero && touch /tmp/survived) & echo top"), harness.Result{Stdout: "top\n"})
	jobOpenGate(c)
	harness.WaitFor(t, "the child's file", func() bool { return c.Run("test -e /tmp/survived").Status == 0 })
	jobWant(t, "with a child that never stops writing", c.Run("while echo more; do sleep 0.01; done & exit 3").Status, 3)
}

func TestJobWaiters(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	job := c.Spawn("echo first\n" + jobGate + "echo second >&2; exit 5")
	jobWant(t, "job_ids", fmt.Sprint(c.Info().GetJobIds()), fmt.Sprint([]uint32{job}))

	// A frame of output shows that a Stream has begun to wait.
	var streams []*harness.Conn
	for range 4 {
		conn := h.Connect()
		frame := conn.Call(&proto.StreamRequest{Handle: &c.Handle, JobId: &job}).(*proto.StreamResponse)
		jobWant(t, "first frame", frame.GetName()+" "+frame.GetData(), "stdout first\n")
		jobWant(t, "status in the first frame", frame.ExitStatus, nil)
		streams = append(streams, conn)
	}
	mustDo(t, streams[0].Close())
	jobOpenGate(c)
	for _, conn := range streams[1:] {
		frame := conn.Receive().(*proto.StreamResponse)
		jobWant(t, "second frame", frame.GetName()+" "+frame.GetData(), "stderr second\n")
		last := conn.Receive().(*proto.StreamResponse)
		jobWant(t, "status", last.GetExitStatus(), 5)
		jobWant(t, "info", last.GetInfo().GetState(), "active")
		jobWant(t, "running jobs", slices.Contains(last.GetInfo().GetJobIds(), uint64(job)), false)
	}
	reply := streams[1].Call(&proto.LinkRequest{Handle: &c.Handle, JobId: &job})
	jobWant(t, "a delivered job", reply.(*proto.ErrorResponse).GetMessage(), "no such job")
}

func TestJobSurvivesAClientThatLeaves(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	job := c.Spawn(jobGate + "head -c 5000000 /dev/zero")
	early, midway := h.Connect(), h.Connect()
	early.Send(&proto.LinkRequest{Handle: &c.Handle, JobId: &job})
	mustDo(t, early.Close())
	midway.Send(&proto.LinkRequest{Handle: &c.Handle, JobId: &job})
	jobOpenGate(c)
	must(midway.Read(make([]byte, 1)))(t)
	mustDo(t, midway.Close())
	jobWant(t, "output", len(c.Link(job).GetStdout()), 5000000)
}

func TestJobOutputLimit(t *testing.T) {
	h := harness.Start(t, harness.Set("server.job_output_limit", 1000))
	c := h.Create(nil)
	const both = "head -c 600 /dev/zero; head -c %d /dev/zero >&2; "
	jobWant(t, "at the limit", c.Run(fmt.Sprintf(both, 400)).Status, 0)

	discarded := &proto.SpawnRequest{Handle: &c.Handle, Script: new("head -c 20000000 /dev/zero; echo err >&2; exit 2"), DiscardOutput: new(true)}
	link := c.Link(must(c.Client.Spawn(h.Context(), discarded))(t))
	jobWant(t, "Link of discarded output", fmt.Sprint(link.GetExitStatus(), link.Stdout != nil, link.GetStdout()+link.GetStderr()), "2 true")
	var streamed bytes.Buffer
	last := must(c.Client.Stream(h.Context(), c.Handle, must(c.Client.Spawn(h.Context(), discarded))(t), &streamed, &streamed))(t)
	jobWant(t, "Stream of discarded output", fmt.Sprint(last.GetExitStatus(), streamed.Len(), last.GetInfo().GetEvents()), "2 0 []")

	for _, rest := range []string{"exit 0", "sleep 1000"} {
		link := c.Link(c.Spawn(fmt.Sprintf(both, 401) + rest))
		jobWant(t, "status", link.GetExitStatus(), 255)
		jobWant(t, "output", len(link.GetStdout()+link.GetStderr()), 1000)
		jobWant(t, "events", fmt.Sprint(link.GetInfo().GetEvents()), "[command exceeded maximum output]")
	}
	jobWant(t, "state", c.Info().GetState(), "active")
}

func TestJobsOutliveTheServer(t *testing.T) {
	for name, stop := range map[string]func(*harness.Host){"drain": (*harness.Host).Drain, "kill": (*harness.Host).Kill} {
		t.Run(name, func(t *testing.T) {
			h := harness.Start(t)
			c, shared := jobContainerWithShare(t, h)
			root := c.Info().GetContainerPath() + "/tmp/rootfs"
			const down = "until [ -e /shared/down ]; do sleep 0.02; done\n"
			before := c.Spawn("echo before; exit 1")
			during := c.Spawn("echo start\n" + down + "head -c 3000000 /dev/zero >&2; touch /tmp/during; exit 2")
			chatty := must(c.Client.Spawn(h.Context(), &proto.SpawnRequest{
				Handle: &c.Handle, DiscardOutput: new(true), Script: new(down + "head -c 40000000 /dev/zero; touch /tmp/chatty\n" + jobGate + "exit 3"),
			}))(t)
			flood := c.Spawn(down + "echo $$ >/tmp/flood; exec yes")
			after := c.Spawn("echo one\n" + jobGate + "echo two; exit 4")
			jobAwaitEnd(t, c, before)

			stop(h)
			mustDo(t, os.WriteFile(shared+"/down", nil, 0o644))
			for _, file := range []string{"during", "chatty", "flood"} {
				harness.Eventually(t, func() error { return syscall.Access(root+"/tmp/"+file, 0) })
			}
			h.Start()

			for _, job := range []uint32{chatty, after} {
				jobWant(t, "still running", slices.Contains(c.Info().GetJobIds(), uint64(job)), true)
			}
			jobWant(t, "a new id is higher", c.Spawn("touch /tmp/gate") > after, true)
			for job, want := range map[uint32]string{before: `1 "before\n" 0`, during: `2 "start\n" 3000000`, chatty: `3 "" 0`, after: `4 "one\ntwo\n" 0`} {
				link := c.Link(job)
				jobWant(t, "result", fmt.Sprintf("%d %q %d", link.GetExitStatus(), link.GetStdout(), len(link.GetStderr())), want)
			}
			link := c.Link(flood)
			jobWant(t, "flood", fmt.Sprint(link.GetExitStatus(), link.GetInfo().GetEvents()), "255 [command exceeded maximum output]")

			h.Restart()
			_, err := c.Client.Link(h.Context(), c.Handle, before)
			jobRefused(t, err, "no such job")
		})
	}
}
