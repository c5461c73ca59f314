//go:build !guest

package integration_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
)

func TestFleetForwardsOverTLS(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 2, Server: []harness.Option{onBusybox(t)}})
	for _, handle := range []string{"one", "two"} {
		f.Ctl("create", handle, "--memory", "64M")
		f.Ctl("run", handle, "echo "+handle+" >index.html; httpd -p 127.0.0.1:80 >/dev/null 2>&1")
	}
	fleetWantLoad(t, f, "a:1 b:1")
	ctl := func(args ...string) []string {
		return append([]string{"--fleet", f.Etcd.URL, "--tls-dir", f.TLSDir}, args...)
	}

	t.Run("forward finds the host and outlasts its restart", func(t *testing.T) {
		for i, handle := range []string{"one", "two"} {
			cmd := f.Outside.Command("wardenctl", ctl("forward", handle, ":80")...)
			out := must(cmd.StdoutPipe())(t)
			mustDo(t, cmd.Start())
			local, _, _ := strings.Cut(must(bufio.NewReader(out).ReadString('\n'))(t), " ")
			copyExpect(t, must(f.Outside.Get("http://"+local))(t), handle+"\n")
			f.Replace(i)
			copyExpect(t, must(f.Outside.Get("http://"+local))(t), handle+"\n")
			mustDo(t, cmd.Process.Signal(syscall.SIGINT))
			mustDo(t, cmd.Wait())
		}
	})

	// A fleet's client gives a silent host 10 seconds. A program that does not read
	// for longer is no such host.
	t.Run("dial loses nothing to a slow reader or a half close", func(t *testing.T) {
		f.Ctl("spawn", "two", `printf '#!/bin/sh\nread pause; sleep $pause; cat; echo bye\n' >talk; chmod +x talk; exec nc -ll -p 7 -e ./talk`)
		harness.WaitFor(t, "the echo server", func() bool { return f.Try("dial", "two", "7").Status == 0 })
		data := make([]byte, 32<<20)
		must(rand.Read(data))(t)
		cmd := f.Outside.Command("wardenctl", ctl("dial", "two", "7")...)
		var stderr strings.Builder
		cmd.Stdin, cmd.Stderr = io.MultiReader(strings.NewReader("14\n"), bytes.NewReader(data)), &stderr
		if got, err := cmd.Output(); err != nil || !bytes.Equal(got, append(data, "bye\n"...)) {
			t.Errorf("got %d bytes for %d: %v: %s", len(got), len(data), err, &stderr)
		}
	})

	t.Run("refusals keep their kinds", func(t *testing.T) {
		fleetRefuses(t, f.Try("--json", "forward", "nobody", ":80"), `"code":"not_found","subject":"container"`)
		fleetRefuses(t, f.Try("--json", "dial", "one", "9"), `"code":"unavailable","subject":"port"`)
		foreign := harness.TempDir(t) + "/tls"
		f.Ctl("fleet", "certs", foreign, harness.OutsideIP)
		fleetRefuses(t, f.Try("--json", "--tls-dir", foreign, "dial", "one", "80"), `"code":"denied"`, "certificate")
		// Now the client trusts the host, and only the host objects.
		f.Outside.Sh(`cp "$1/ca.pem" "$2"`, f.TLSDir, foreign)
		fleetRefuses(t, f.Try("--json", "--tls-dir", foreign, "dial", "one", "80"), `"code":"denied"`, "certificate")
	})
}
