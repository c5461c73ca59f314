package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/warden/warden/server"
)

// serve runs the server until a signal drains it.
func serve(configFile string) error {
	// A closed terminal or log pipe is no reason to stop. Unlike ignoring a
	// signal, catching it is not passed on to children.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGUSR2, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	return server.Run(signalled, server.RunOptions{
		ConfigFile: configFile,
		Ready:      func(string) { notify(daemon.SdNotifyReady) },
		Draining:   func() { notify(daemon.SdNotifyStopping) },
	})
}

func notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		fmt.Fprintln(os.Stderr, "wardend: warning: failed to notify systemd:", err)
	}
}
