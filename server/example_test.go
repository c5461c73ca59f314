package server_test

import (
	"context"
	"log"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
	"github.com/warden/warden/server"
)

// A program embeds the server by running it, and talks to it as any client does.
func ExampleRun() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err := server.Run(ctx, server.RunOptions{
		ConfigFile: "/etc/warden/warden.yml",
		InitPath:   "/usr/bin/warden-init",
		Ready: func(socket string) {
			defer stop()
			c := client.New(socket)
			defer c.Close()
			created, err := c.Create(ctx, &proto.CreateRequest{})
			log.Println(created.GetHandle(), err)
		},
	})
	log.Println("drained:", err)
}
