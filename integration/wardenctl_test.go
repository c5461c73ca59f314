//go:build !guest

package integration_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// A ctlProcess is a wardenctl that runs while the test goes on.
type ctlProcess struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr strings.Builder
}

func startCtl(t *testing.T, h *harness.Host, args ...string) *ctlProcess {
	p := &ctlProcess{t: t, cmd: h.Command("wardenctl", args...)}
	p.stdin, p.stdout = must(p.cmd.StdinPipe())(t), bufio.NewReader(must(p.cmd.StdoutPipe())(t))
	p.cmd.Stderr = &p.stderr
	mustDo(t, p.cmd.Start())
	return p
}

func (p *ctlProcess) expect(want string) {
	p.t.Helper()
	if got, err := p.stdout.ReadString('\n'); !strings.Contains(got, want) {
		p.t.Fatalf("%s printed %q (%v), want %q", p.cmd.Args, got, err, want)
	}
}

func (p *ctlProcess) exits(want int) {
	p.t.Helper()
	if _ = p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != want {
		p.t.Fatalf("%s ended with %v, want %d: %s", p.cmd.Args, p.cmd.ProcessState, want, &p.stderr)
	}
}

func TestCtlSpeaksTheOriginalsSyntax(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	dir := harness.TempDir(t)
	for _, step := range [][2]string{
		{`w --socket "$WARDEN_SOCKET" --trace -- ping`, `\+ ping\n`},
		{`w echo --message 'a b'`, `message : a b\n`},
		{`echo hi >$DIR/f; w create --handle web --bind_mounts[0].src_path $DIR --bind_mounts[0].dst_path /in --bind_mounts[0].mode RO`, `handle : web\n`},
		{`w list`, `handles\[0\] : web\n`},
		{`w info --handle web`, `state : active\nhost_ip : .*\nmemory_stat.rss : \d+\n.*`},
		{`w run --handle web --script 'cat /in/f; ulimit -n; id -u; exit 3' --rlimits.nofile 50 --privileged || echo $?`, `hi\n50\n0\n3\n`},
		{`w link --handle web --job_id $(w spawn --handle web --script 'echo out; exit 4' | sed 's/job_id : //')`, `exit_status : 4\nstdout : out\n\nstderr : \ninfo.state : active\n.*`},
		{`w stream web $(w spawn web 'echo err >&2; exit 5' | sed 's/job_id : //') || echo $?`, `err\n5\n`},
		{`w limit_memory --handle web --limit_in_bytes 67108864`, `limit_in_bytes : 67108864\n`},
		{`w limit_cpu --handle web --limit_in_shares 256`, `limit_in_shares : 256\n`},
		{`w limit_disk --handle web --byte 10485760`, `block_limit : 10240\n.*byte_hard : 10485760\n`},
		{`w limit_bandwidth --handle web --rate 100000 --burst 10000`, `rate : 100000\nburst : 10000\n`},
		{`w net_in --handle web --container_port 80`, `host_port : \d+\ncontainer_port : 80\n`},
		{`w net_out --handle web --network 203.0.113.1 --port 53 --protocol UDP`, ``},
		{`cd $DIR; w copy_in --handle web --src_path f --dst_path /tmp/g; w copy_out --handle web --src_path /tmp/g --dst_path back; cat back`, `hi\n`},
		{`printf 'run web "exit 6"\nping\n' | w --trace --exit_on_error || echo $?`, `\+ run web "exit 6"\n6\n`},
		{`w stop --handle web --kill; w run web true || echo $?`, `wardenctl: Container state must be one of 'active', current state is 'stopped'\n.*1\n`},
		{`w destroy --handle web; w info web || echo $?`, `wardenctl: unknown handle\n.*1\n`},
	} {
		ctlSays(t, h, "DIR="+dir+"; "+step[0], step[1])
	}
}

func TestCtlAdditions(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	for _, step := range [][2]string{
		{`w ps --json; w list --json`, `\[\]\n\{"handles":\[\]\}\n`},
		{`w create web -m 64M --disk 32M --pids 50 -p 18080:80 -l team=blue --grace_time never; w create db`, `handle : web\nmappings\[0\].host_port : 18080\n.*handle : db\n`},
		{`w net_in web --host_port 15353 --protocol UDP`, `host_port : 15353\ncontainer_port : 15353\n`},
		{`w pause db; w ps`, `HANDLE +STATE +ADDRESS +PORTS +MEMORY +CPU +AGE\ndb +paused +10\.\S+ +- .*\nweb +active +10\.\S+ +18080->80/tcp,15353->15353/udp +\S+/64M +\S+s +\d+[sm]\n`},
		{`w resume db; w net_in_remove web 15353 --protocol UDP; w ps -l team --json`, `\[\{"handle":"web",.*"ports":\[\{"host_port":18080,"container_port":80,"protocol":"TCP"\}\],.*"labels":\{"team":"blue"\}\}\]\n`},
		{`w labels web a=b --remove team; w list -l a=b`, `labels\[0\].key : a\nlabels\[0\].value : b\nhandles\[0\] : web\n`},
		{`w limit_pids web; w limit_pids web --max 60; w limit_cpu web --cores 0.5`, `max : 50\nmax : 60\nlimit_in_shares : \d+\ncores : 0.5\n`},
		{`w grace_time web; w grace_time web 1h`, `never_reap : true\ngrace_time : 3600\n.*`},
		{`w run web 'echo hi; exit 2' --json || echo $?`, `\{"exit_status":2,"stdout":"hi\\n","stderr":"","info":\{.*\}\n2\n`},
		{`w capacity; w hello`, `memory_bytes : .*\ncontainers : 2\n.*software : wardend.*`},
		{`w features`, `ID +FEATURE +SERVER +DEPOT +CLIENTS +CONTAINERS\n1 +base +supported +incompat +\d/\d +2/2\n.*\n9 +pause +supported +ro_compat .*`},
		{`w doctor`, `ok +user +root\n.*ok +forwarding +off; wardend forwards.*\n.*ok +server +wardend.*`},
		{`w __completeNoDesc exec w 2>/dev/null; w --version`, `web\n:4\nwardenctl version \S+\n`},
		{`w rm $(w ps -q); w list`, ``},
	} {
		ctlSays(t, h, step[0], step[1])
	}
}

func TestCtlExec(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	for _, step := range [][2]string{
		{`w create c`, `handle : c\n`},
		{`echo abc | w exec c -- sh -c 'tr a-z A-Z; exit 7' || echo $?`, `ABC\n7\n`},
		{`w exec -u root -w /tmp -e 'A=$B c' c sh -c 'echo "$A"; pwd; id -u'`, `\$B c\n/tmp\n0\n`},
		{`w exec c -- sh -c 'kill -9 $$' || echo $?`, `137\n`},
		{`w exec --timeout 100ms c -- sleep 1000 || echo $?`, `wardenctl: the command timed out\n124\n`},
		{`w exec c -- no-such-program || echo failed`, `[^\n]*no-such-program.*failed\n`},
		{`yes | w exec c -- head -n 1`, `y\n`},
		{`w exec c -- yes | head -n 1; while w info c | grep -q job_ids; do sleep 0.1; done`, `y\n`},
		{`w exec c -- echo hi --json; w exec --json c -- echo hi`, `hi --json\n\{"exit_status":0,"exit":\{"code":0[^}]*\},"stdout":"hi\\n","stderr":""\}\n`},
		{`echo 'tty; exit 3' | w exec -t c -- sh || echo $?`, `.*/dev/pts/\d+\r\n3\n`},
		{`echo typed | w exec -t c -- cat`, `typed\r\ntyped\r\n`},
		{`echo 'echo $USER' | w shell c`, `vcap\n`},
		{`j=$(w exec -di c -- cat | sed 's/.* //'); echo late | w input c $j --close; w attach c $j`, `late\n`},
		{`j=$(w exec -d c -- echo kept | sed 's/.* //'); w attach c $j --keep; w attach c $j`, `kept\nkept\n`},
		{`j=$(w exec -d c -- sleep 1000 | sed 's/.* //'); w attach c $j --no_wait --json; w signal c $j KILL`, `\{[^\n]*"running":true[^\n]*\}\n`},
		{`j=$(w exec -d c -- sleep 1000 | sed 's/.* //'); w signal c $j TERM; w attach c $j || echo $?`, `143\n`},
	} {
		ctlSays(t, h, step[0], step[1])
	}

	// More than the server's window, so both directions must flow at once.
	data := make([]byte, 20<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	cat := h.Command("wardenctl", "exec", "c", "--", "cat")
	cat.Stdin = bytes.NewReader(data)
	if got := must(cat.Output())(t); !bytes.Equal(got, data) {
		t.Errorf("%d bytes came back changed, as %d", len(data), len(got))
	}
}

func TestCtlPassesSignalsOn(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	const script = `trap 'echo interrupted' INT; trap 'exit 9' TERM; echo ready; while :; do sleep 1 & wait; done`
	for _, args := range [][]string{{"exec", c.Handle, "sh", "-c", script}, {"run", c.Handle, script}} {
		p := startCtl(t, h, args...)
		p.expect("ready")
		mustDo(t, p.cmd.Process.Signal(syscall.SIGINT))
		p.expect("interrupted")
		mustDo(t, p.cmd.Process.Signal(syscall.SIGTERM))
		p.exits(9)
	}

	batch := startCtl(t, h)
	must(fmt.Fprintf(batch.stdin, "run %s 'trap \"exit 0\" INT; echo ready; sleep 1000 & wait'\ndestroy %[1]s\n", c.Handle))(t)
	batch.expect("ready")
	mustDo(t, batch.cmd.Process.Signal(syscall.SIGINT))
	batch.exits(130)

	stubborn := startCtl(t, h, "run", c.Handle, script)
	stubborn.expect("ready")
	for range 2 {
		mustDo(t, stubborn.cmd.Process.Signal(syscall.SIGINT))
		stubborn.expect("interrupted")
	}
	mustDo(t, stubborn.cmd.Process.Signal(syscall.SIGINT))
	stubborn.exits(130)
	if !strings.Contains(stubborn.stderr.String(), "wardenctl attach "+c.Handle) || len(c.Info().GetJobIds()) != 1 {
		t.Errorf("left with %q and the jobs %v", &stubborn.stderr, c.Info().GetJobIds())
	}
	mustDo(t, c.Client.Stop(h.Context(), &proto.StopRequest{Handle: &c.Handle, Kill: new(true)}))
}

func TestCtlExecOutlastsARestart(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	p := startCtl(t, h, "exec", h.Create(nil).Handle, "sh", "-c", "echo before; cat; exit 4")
	p.expect("before")
	h.Drain()
	must(io.WriteString(p.stdin, "meanwhile\n"))(t)
	h.Start()
	p.expect("meanwhile")
	mustDo(t, p.stdin.Close())
	p.exits(4)
}

func TestCtlCopies(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	dir := harness.TempDir(t)
	mustDo(t, os.MkdirAll(filepath.Join(dir, "site/sub"), 0o755))
	mustDo(t, os.WriteFile(filepath.Join(dir, "site/sub/big"), bytes.Repeat([]byte("0123456789"), 200_000), 0o750))
	for _, step := range [][2]string{
		{`w create c; ln -s sub/big site/link`, `handle : c\n`},
		{`w cp site c:; w exec c -- stat -c '%U %a %s' site/sub/big`, `vcap 750 2000000\n`},
		{`w cp c:site/ back --json; diff -r site back; readlink back/link`, `\{\}\nsub/big\n`},
		{`w cp c:site/sub - | w cp - c:/tmp/; w exec c ls /tmp/sub`, `big\n`},
		{`w cp site/sub/big c:/etc/big || echo $?; w cp --privileged site/sub/big c:/etc/big`, `wardenctl: [^\n]*permission denied\n.*1\n`},
		{`w cp missing c: || echo $?`, `wardenctl: [^\n]*missing[^\n]*no such file.*1\n`},
		{`w cp c:missing new || echo $?; test ! -e new`, `wardenctl: [^\n]*missing[^\n]*no such file.*1\n`},
		{`w cp c:site no/such/dir || echo $?`, `wardenctl: [^\n]*no/such.*1\n`},
		{`w cp site nobody: || echo $?`, `wardenctl: unknown handle\n.*1\n`},
	} {
		ctlSays(t, h, "cd "+dir+"; "+step[0], step[1])
	}
}

func TestCtlEventsAndTopHoldNoContainer(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	ctlSays(t, h, `w create busy --grace_time never; w exec -d busy -- sh -c 'while :; do :; done'`, `.*`)
	var sample []struct {
		Handle string
		CPU    float64 `json:"cpu_percent"`
	}
	mustDo(t, json.Unmarshal([]byte(ctlSays(t, h, `w top --json`, `(.*)`)), &sample))
	if len(sample) != 1 || sample[0].CPU <= 0 {
		t.Errorf("top gave %+v", sample)
	}
	ctlSays(t, h, `w stop busy --kill`, ``)

	top, events := startCtl(t, h, "top", "--count", "10000", "--interval", "200ms"), startCtl(t, h, "events")
	top.expect("HANDLE")
	go func() { _, _ = io.Copy(io.Discard, top.stdout) }()
	// Only an event shows that the subscription stands.
	subscribed := make(chan struct{})
	go func() { _, _ = events.stdout.Peek(1); close(subscribed) }()
	harness.WaitFor(t, "an event", func() bool {
		ctlSays(t, h, `w create --grace_time never`, `.*`)
		select {
		case <-subscribed:
			return true
		default:
			return false
		}
	})
	ctlSays(t, h, `w grace_time busy 1`, `.*`)
	for line := ""; !strings.HasSuffix(line, " destroy busy\n"); {
		line = must(events.stdout.ReadString('\n'))(t)
	}
	for _, p := range []*ctlProcess{top, events} {
		mustDo(t, p.cmd.Process.Signal(syscall.SIGINT))
		p.exits(0)
	}
}
