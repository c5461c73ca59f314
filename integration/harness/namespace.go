package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// A Namespace is a place to dial, listen and run programs from: a host, or the
// outside. Addresses are numeric. What it opens or starts ends with the test.
type Namespace struct {
	t   TB
	ctx context.Context
	net *os.File
	mnt *os.File // nil outside, which shares the test's mounts
	env []string // added to the test's own
}

// onDisposableThread runs f on a thread that ends with it, so f may change the
// thread's namespaces and cgroups.
func onDisposableThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		err := errors.New("the function ended its goroutine")
		defer func() { result <- err }()
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			err = f()
			return
		}
		// The main thread never ends, and /proc/self describes it.
		defer runtime.UnlockOSThread()
		err = onDisposableThread(f)
	}()
	return <-result
}

func openThreadNamespace(kind string) (*os.File, error) {
	return os.Open("/proc/thread-self/ns/" + kind)
}

// Context ends with the test. In a test, it also ends if the test hangs.
func (n *Namespace) Context() context.Context { return n.ctx }

// Do calls f on a thread in n. Sockets, files and processes that f makes belong
// to n; goroutines that it starts do not.
func (n *Namespace) Do(f func() error) error {
	return onDisposableThread(func() error {
		if err := unix.Setns(int(n.net.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter network namespace: %w", err)
		}
		if n.mnt != nil {
			if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(n.mnt.Fd()), unix.CLONE_NEWNS)); err != nil {
				return fmt.Errorf("enter mount namespace: %w", err)
			}
		}
		return f()
	})
}

// DialContext connects from n. The caller closes the connection.
func (n *Namespace) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() (err error) {
		conn, err = (&net.Dialer{Timeout: Patience()}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Dial is DialContext with n's context.
func (n *Namespace) Dial(network, address string) (net.Conn, error) {
	return n.DialContext(n.ctx, network, address)
}

// Listen listens in n.
func (n *Namespace) Listen(network, address string) (l net.Listener) {
	n.t.Helper()
	must(n.t, n.Do(func() (err error) {
		l, err = net.Listen(network, address)
		return err
	}))
	n.t.Cleanup(func() { _ = l.Close() })
	return l
}

// ListenPacket listens for datagrams in n.
func (n *Namespace) ListenPacket(network, address string) (conn net.PacketConn) {
	n.t.Helper()
	must(n.t, n.Do(func() (err error) {
		conn, err = net.ListenPacket(network, address)
		return err
	}))
	n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// HTTPClient returns a client that makes a new connection from n for each request.
func (n *Namespace) HTTPClient() *http.Client {
	return &http.Client{Timeout: Patience(), Transport: &http.Transport{DialContext: n.DialContext, DisableKeepAlives: true}}
}

// Get fetches a page from n. Any status but 200 is an error.
func (n *Namespace) Get(url string) (string, error) {
	response, err := n.HTTPClient().Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("get %s: %s", url, response.Status)
	}
	return string(page), err
}

// Command returns a command that runs in n, with Warden's programs on its PATH.
// On a host it starts in /, has WARDEN_SOCKET and finds the host's iptables.
func (n *Namespace) Command(program string, args ...string) *exec.Cmd {
	path := func(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }
	enter := []string{"--net=" + path(n.net)}
	if n.mnt != nil {
		enter = append(enter, "--mount="+path(n.mnt))
	}
	cmd := exec.CommandContext(n.ctx, "nsenter", append(append(enter, "--", program), args...)...)
	cmd.Env = append(os.Environ(), n.env...)
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// A Result is how a program or a job ended.
type Result struct {
	Status         int
	Stdout, Stderr string
}

func (r Result) String() string {
	return fmt.Sprintf("status %d, stdout %q, stderr %q", r.Status, r.Stdout, r.Stderr)
}

// Exec runs a program in n to its end, whatever its status.
func (n *Namespace) Exec(program string, args ...string) Result {
	n.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := n.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || n.ctx.Err() != nil {
		n.t.Fatalf("%s %q: %v: %s", program, args, errors.Join(err, n.ctx.Err()), &stderr)
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Sh runs a script in n with sh -e, requires success and returns its output.
// The arguments are $1 and so on.
func (n *Namespace) Sh(script string, args ...string) string {
	n.t.Helper()
	result := n.Exec("sh", append([]string{"-ec", script, "sh"}, args...)...)
	if result.Status != 0 {
		n.t.Fatalf("%s: %v", script, result)
	}
	return result.Stdout
}

// Ctl runs wardenctl in n.
func (n *Namespace) Ctl(args ...string) Result {
	n.t.Helper()
	return n.Exec(Binary("wardenctl"), args...)
}
