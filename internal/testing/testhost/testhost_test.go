package testhost_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/internal/testing/testhost"
)

const litterVariable = "TESTHOST_LITTER"

func TestMain(m *testing.M) {
	if os.Getenv(litterVariable) != "" {
		testhost.Enter(nil)
		if err := litter(); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(7)
	}
	testhost.Main(m)
}

// litter leaves a frozen process and a mount, names its scratch directory and
// waits for the end of its input.
func litter() error {
	run, err := testhost.RunCgroup()
	if err != nil {
		return err
	}
	group, sleep := run.Child("litter"), exec.Command("sleep", "1000")
	if err := group.Make(); err != nil {
		return err
	}
	if err := sleep.Start(); err != nil {
		return err
	}
	for _, dir := range group {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), fmt.Append(nil, sleep.Process.Pid), 0); err != nil {
			return err
		}
		_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("FROZEN"), 0) // v1 only
	}
	if err := syscall.Mount("tmpfs", os.TempDir(), "tmpfs", 0, ""); err != nil {
		return err
	}
	fmt.Println(os.TempDir())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func TestOnlyLoopbackIsUp(t *testing.T) {
	links, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	up := slices.DeleteFunc(links, func(l net.Interface) bool { return l.Flags&net.FlagUp == 0 })
	if len(up) != 1 || up[0].Name != "lo" {
		t.Errorf("links that are up: %v, want only lo", up)
	}
}

func TestNothingIsLeft(t *testing.T) {
	for name, tc := range map[string]struct {
		end    func(*exec.Cmd, io.Closer) error
		status int
	}{
		"failed":      {func(_ *exec.Cmd, input io.Closer) error { return input.Close() }, 7},
		"interrupted": {func(cmd *exec.Cmd, _ io.Closer) error { return cmd.Process.Signal(syscall.SIGTERM) }, 143},
	} {
		t.Run(name, func(t *testing.T) {
			run, err := testhost.RunCgroup()
			if err != nil {
				t.Fatal(err)
			}
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), litterVariable+"=1", "WARDEN_TESTHOST=")
			if testhost.Unified() {
				// As under systemd-run: alone in a cgroup that has controllers.
				scope := run.Child(name)
				if err := scope.Make(); err != nil {
					t.Fatal(err)
				}
				dir, err := os.Open(scope[0])
				if err != nil {
					t.Fatal(err)
				}
				defer dir.Close()
				cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
				cmd.Env = append(cmd.Env, "WARDEN_TESTHOST=scope")
			}
			cmd.Stderr = os.Stderr
			input, _ := cmd.StdinPipe()
			output, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			scratch, err := bufio.NewReader(output).ReadString('\n')
			if err != nil {
				t.Fatal(err)
			}
			scratch = strings.TrimSpace(scratch)
			ofRun := func(dir string) bool { return strings.Contains(dir, filepath.Base(scratch)) }
			if !slices.ContainsFunc(run.Tree(), ofRun) {
				t.Error("the run has no cgroup beneath ours")
			}

			if err := tc.end(cmd, input); err != nil {
				t.Fatal(err)
			}
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != tc.status {
				t.Errorf("the run ended with %v, want status %d", err, tc.status)
			}
			if slices.ContainsFunc(run.Tree(), ofRun) {
				t.Error("a cgroup is left")
			}
			if _, err := os.Stat(scratch); err == nil {
				t.Errorf("%s is left", scratch)
			}
		})
	}
}
