//go:build !guest

package integration_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func jobSocket(c *harness.Container, job uint32, stream string) string {
	return fmt.Sprintf("%s/jobs/%d/%s.sock", c.Info().GetContainerPath(), job, stream)
}

// jobLogReader connects to a log socket and returns the offset that it sends first.
func jobLogReader(t *testing.T, path string) (net.Conn, uint32) {
	t.Helper()
	conn := must(net.Dial("unix", path))(t)
	t.Cleanup(func() { _ = conn.Close() })
	mustDo(t, conn.SetDeadline(time.Now().Add(harness.Patience())))
	var offset uint32
	mustDo(t, binary.Read(conn, binary.BigEndian, &offset))
	return conn, offset
}

func TestJobLogSockets(t *testing.T) {
	h := harness.Start(t)
	for _, discard := range []bool{false, true} {
		c := h.Create(nil)
		job := must(c.Client.Spawn(h.Context(), &proto.SpawnRequest{
			Handle: &c.Handle, DiscardOutput: &discard,
			Script: new("seq 100001 120000; echo early >&2\n" + jobGate + "echo live; echo late >&2"),
		}))(t)
		stdoutPath, stderrPath := jobSocket(c, job, "stdout"), jobSocket(c, job, "stderr")
		for _, path := range []string{stdoutPath, stderrPath} {
			jobWant(t, "mode", must(os.Stat(path))(t).Mode(), os.ModeSocket|0o766)
			for dir := filepath.Dir(path); dir != filepath.Dir(c.Info().GetContainerPath()); dir = filepath.Dir(dir) {
				jobWant(t, "others can enter "+dir, must(os.Stat(dir))(t).Mode()&1, 1)
			}
		}
		if discard {
			h.Kill()
			h.Start()
		}

		var written strings.Builder
		for n := 100001; n <= 120000; n++ {
			fmt.Fprintln(&written, n)
		}
		start := uint32(written.Len() - 65535)
		var stdout net.Conn
		harness.WaitFor(t, "a replay of the last 65,535 bytes", func() bool {
			conn, offset := jobLogReader(t, stdoutPath)
			if stdout = conn; offset != start {
				_ = conn.Close()
			}
			return offset == start
		})
		stderr, offset := jobLogReader(t, stderrPath)
		jobWant(t, "offset of stderr", offset, 0)
		jobOpenGate(c)
		c.Link(job)
		jobWant(t, "stdout", string(must(io.ReadAll(stdout))(t)), written.String()[start:]+"live\n")
		jobWant(t, "stderr", string(must(io.ReadAll(stderr))(t)), "early\nlate\n")
	}
}

func TestJobLogSocketsLastAsLongAsTheJob(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	job := must(c.Client.Spawn(h.Context(), &proto.SpawnRequest{
		Handle: &c.Handle, DiscardOutput: new(true), Script: new(jobGate + "head -c 30000000 /dev/zero"),
	}))(t)
	jobLogReader(t, jobSocket(c, job, "stdout")) // and reads no more

	run := h.Connect()
	run.Send(&proto.RunRequest{Handle: &c.Handle, Script: new(jobGate + "echo run")})
	harness.WaitFor(t, "the Run's job", func() bool { return len(c.Info().GetJobIds()) == 2 })
	ofRun, _ := jobLogReader(t, jobSocket(c, uint32(slices.Max(c.Info().GetJobIds())), "stdout"))

	jobOpenGate(c)
	jobAwaitEnd(t, c, job)
	if _, err := os.Stat(jobSocket(c, job, "stdout")); !os.IsNotExist(err) {
		t.Errorf("the socket of an ended job: %v", err)
	}
	run.Receive()
	jobWant(t, "log of the Run", string(must(io.ReadAll(ofRun))(t)), "run\n")
}

func TestJobSyslog(t *testing.T) {
	path := filepath.Join(harness.TempDir(t), "syslog")
	daemon := must(net.ListenPacket("unixgram", path))(t)
	defer func() { _ = daemon.Close() }()
	header := regexp.MustCompile(`^(<\d+>)\w{3} [ \d]\d \d\d:\d\d:\d\d `)
	expect := func(want ...string) {
		t.Helper()
		mustDo(t, daemon.SetReadDeadline(time.Now().Add(harness.Patience())))
		var got []string
		for buffer := make([]byte, 1024); len(got) < len(want); {
			n, _, err := daemon.ReadFrom(buffer)
			mustDo(t, err)
			got = append(got, header.ReplaceAllString(string(buffer[:n]), "$1"))
		}
		slices.Sort(got)
		jobWant(t, "syslog", strings.Join(got, "|"), strings.Join(want, "|"))
	}
	h := harness.Start(t, harness.Set("server.syslog_socket", path))
	c, shared := jobContainerWithShare(t, h)
	c.Output("echo untagged")
	res := must(c.Client.Run(h.Context(), &proto.RunRequest{Handle: &c.Handle, LogTag: new("run"), Script: new("echo out; printf err >&2")}))(t)
	jobWant(t, "output beside syslog", res.GetStdout()+res.GetStderr(), "out\nerr")
	expect("<11>warden.run: err", "<14>warden.run: out")

	must(c.Client.Spawn(h.Context(), &proto.SpawnRequest{
		Handle: &c.Handle, LogTag: new("app"), DiscardOutput: new(true),
		Script: new("echo up; until [ -e /shared/down ]; do sleep 0.02; done; echo while down"),
	}))(t)
	expect("<14>warden.app: up")
	h.Drain()
	mustDo(t, os.WriteFile(shared+"/down", nil, 0o644))
	h.Start()
	expect("<14>warden.app: while down")

	// From here on the daemon reads nothing.
	res = must(c.Client.Run(h.Context(), &proto.RunRequest{Handle: &c.Handle, LogTag: new("flood"), Script: new("seq 100000 | tail -n 50000")}))(t)
	jobWant(t, "status with a stalled daemon", res.GetExitStatus(), 0)
}
