package dea_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/proto"
)

// Start an app, then watch it until it ends.
func Example() {
	ctx := context.Background()
	server := client.New(client.DefaultSocket)
	defer server.Close()
	agent := dea.New(dea.Local(server), dea.Options{CrashDir: "crashes"})

	instance, err := agent.Start(ctx, dea.App{
		Name:     "site",
		Droplet:  "./public",
		Command:  "python3 -m http.server $PORT",
		Limits:   &proto.Limits{MemoryBytes: new(uint64(256 << 20))},
		Progress: func(step dea.Step) { log.Print(step) },
	})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("listening on", instance.Address())

	if crash, err := instance.Wait(ctx); err != nil {
		log.Print(err)
	} else if crash != nil {
		fmt.Printf("crashed: %s; its logs are in %s\n", crash.Reason, crash.LogDir)
	}
}

// A failed start names its step and leaves no container.
func ExampleStartError() {
	server := client.New(client.DefaultSocket)
	defer server.Close()

	_, err := dea.New(dea.Local(server), dea.Options{}).Start(context.Background(), dea.App{Name: "site", Droplet: "missing.tgz"})
	if failure, ok := errors.AsType[*dea.StartError](err); ok {
		fmt.Println(failure.Step)
		fmt.Println(failure.Err)
	}
	// Output:
	// fetch the droplet
	// stat missing.tgz: no such file or directory
}

// An agent that has restarted finds its instances again.
func ExampleAgent_Instances() {
	ctx := context.Background()
	server := client.New(client.DefaultSocket)
	defer server.Close()

	instances, err := dea.New(dea.Local(server), dea.Options{}).Instances(ctx, "")
	if err != nil {
		log.Print(err)
	}
	for _, instance := range instances {
		fmt.Println(instance.Handle, instance.State, instance.Address())
	}
}
