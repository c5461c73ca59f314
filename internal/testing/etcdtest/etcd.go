// Package etcdtest runs a real etcd for tests and demonstrations, which must be
// in a network namespace of their own.
package etcdtest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"
)

const patience = 3 * time.Minute

// TB is the part of testing.TB that this package needs.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Options say where etcd runs. The zero value is loopback, without TLS.
type Options struct {
	// Command makes commands that run in another namespace, which has IP.
	Command func(program string, args ...string) *exec.Cmd
	IP      string
	// TLSDir holds ca.pem, cert.pem and key.pem. With it, clients need a certificate.
	TLSDir string
}

// An Etcd is a cluster of one node. It ends with the test.
type Etcd struct {
	URL string

	t       TB
	options Options
	dir     string
	peerURL string
	cmd     *exec.Cmd // nil while it is stopped
}

var started atomic.Int32

// Start returns an etcd that is ready.
func Start(t TB, o Options) *Etcd {
	t.Helper()
	if o.Command == nil {
		o.Command, o.IP = exec.Command, "127.0.0.1"
	}
	dir, err := os.MkdirTemp("", "etcd")
	if err != nil {
		t.Fatalf("%v", err)
	}
	scheme, port := "http", 2377+2*started.Add(1)
	if o.TLSDir != "" {
		scheme = "https"
	}
	e := &Etcd{
		URL: fmt.Sprintf("%s://%s:%d", scheme, o.IP, port),
		t:   t, options: o, dir: dir, peerURL: fmt.Sprintf("http://127.0.0.1:%d", port+1),
	}
	t.Cleanup(func() {
		e.Kill()
		_ = os.RemoveAll(dir)
	})
	e.Restart()
	return e
}

// Restart kills etcd if it runs, and starts it with the data that it had.
func (e *Etcd) Restart() {
	e.t.Helper()
	e.Kill()
	args := []string{
		"--data-dir", filepath.Join(e.dir, "data"), "--logger", "zap",
		"--listen-client-urls", e.URL, "--advertise-client-urls", e.URL,
		"--listen-peer-urls", e.peerURL, "--initial-advertise-peer-urls", e.peerURL,
		"--initial-cluster", "default=" + e.peerURL,
	}
	if dir := e.options.TLSDir; dir != "" {
		args = append(args, "--client-cert-auth", "--trusted-ca-file", dir+"/ca.pem",
			"--cert-file", dir+"/cert.pem", "--key-file", dir+"/key.pem")
	}
	log, err := os.Create(filepath.Join(e.dir, "log"))
	if err != nil {
		e.t.Fatalf("%v", err)
	}
	defer log.Close()
	cmd := e.options.Command("etcd", args...)
	cmd.Stdout, cmd.Stderr = log, log
	if _, err = exec.LookPath("etcd"); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		e.t.Fatalf("start etcd (Debian's package is etcd-server): %v", err)
	}
	e.cmd = cmd

	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		text, _ := os.ReadFile(log.Name())
		if bytes.Contains(text, []byte("serving client traffic")) {
			return
		}
		if bytes.Contains(text, []byte(`"level":"fatal"`)) || time.Since(start) > patience {
			e.t.Fatalf("etcd does not serve:\n%s", text)
		}
	}
}

// Kill ends etcd at once. Connections to it are refused.
func (e *Etcd) Kill() {
	if e.cmd != nil {
		_ = e.cmd.Process.Kill()
		_ = e.cmd.Wait()
		e.cmd = nil
	}
}

// Wipe restarts etcd without its data.
func (e *Etcd) Wipe() {
	e.t.Helper()
	e.Kill()
	if err := os.RemoveAll(filepath.Join(e.dir, "data")); err != nil {
		e.t.Fatalf("%v", err)
	}
	e.Restart()
}

// Freeze makes etcd accept connections and answer nothing, until Restart.
func (e *Etcd) Freeze() { _ = e.cmd.Process.Signal(syscall.SIGSTOP) }
