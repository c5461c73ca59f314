//go:build !guest

package integration_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
)

func TestForward(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c, ctx := h.Create(nil), h.Context()
	c.Spawn("echo hello >index.html; httpd -p 127.0.0.1:80; httpd -p " + c.Info().GetContainerIp() + ":81")
	c.Spawn(`printf '#!/bin/sh\necho banner; cat; echo bye\n' >talk; chmod +x talk; exec nc -ll -p 7 -e ./talk`)
	web := &http.Client{Transport: &http.Transport{DialContext: c.Client.Dialer(c.Handle), DisableKeepAlives: true}}
	for _, url := range []string{"http://localhost/", "http://any:81/"} {
		harness.Eventually(t, func() error {
			reply, err := web.Get(url)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			if page := must(io.ReadAll(reply.Body))(t); string(page) != "hello\n" {
				t.Fatalf("%s is %q", url, page)
			}
			return nil
		})
	}
	harness.WaitFor(t, "the echo server", func() bool { return c.Run("nc 127.0.0.1 7 </dev/null").Status == 0 })

	t.Run("both directions end separately and lose nothing", func(t *testing.T) {
		conn := must(c.Client.Dial(ctx, c.Handle, 7))(t)
		defer conn.Close()
		data := make([]byte, 4<<20)
		must(rand.Read(data))(t)
		go func() {
			_, _ = conn.Write(data) // The comparison below finds a failure.
			_ = conn.(interface{ CloseWrite() error }).CloseWrite()
		}()
		if got := must(io.ReadAll(conn))(t); !bytes.Equal(got, []byte("banner\n"+string(data)+"bye\n")) {
			t.Errorf("got %d bytes for %d", len(got), len(data))
		}
	})

	t.Run("refusals", func(t *testing.T) {
		if _, err := c.Client.Dial(ctx, c.Handle, 9); !errors.Is(err, client.ErrUnavailable) || !errors.Is(err, client.ErrAboutPort) {
			t.Errorf("a closed port gave %v", err)
		}
		for want, args := range map[string][]string{
			"unknown handle": {"forward", "nobody", "80"}, `"http" is not a port`: {"forward", c.Handle, "http"},
			"local side": {"forward", c.Handle, "here:1:80"}, "out of range": {"dial", c.Handle, "65616"},
		} {
			if result := h.Ctl(args...); result.Status == 0 || !strings.Contains(result.Stderr, want) {
				t.Errorf("%q gave %v", args, result)
			}
		}
	})

	t.Run("wardenctl outlasts a restart and opens no host port", func(t *testing.T) {
		if result := h.Ctl("dial", c.Handle, "7"); result.Stdout != "banner\nbye\n" {
			t.Errorf("dial gave %v", result)
		}
		natRules := func() string { return h.Sh("iptables -w -t nat -S") }
		rules := natRules()
		cmd := h.Command(harness.Binary("wardenctl"), "--socket", h.Socket, "forward", c.Handle, ":80")
		out := must(cmd.StdoutPipe())(t)
		mustDo(t, h.StartInside(cmd))
		local, _, _ := strings.Cut(must(bufio.NewReader(out).ReadString('\n'))(t), " ")
		for range 2 {
			if page := must(h.Get("http://" + local))(t); page != "hello\n" || natRules() != rules {
				t.Errorf("the page is %q, and the rules are\n%s", page, natRules())
			}
			h.Restart()
		}
		mustDo(t, cmd.Process.Signal(syscall.SIGINT))
		mustDo(t, cmd.Wait())
	})

	// Neither a drain nor a Destroy waits for an open connection.
	for _, end := range []func(){func() { h.Restart() }, c.Destroy} {
		conn := must(c.Client.Dial(ctx, c.Handle, 7))(t)
		end()
		_, _ = io.Copy(io.Discard, conn) // It may end with a reset.
		mustDo(t, conn.Close())
	}
}
