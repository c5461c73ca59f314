package client_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

func socket() string { return cmp.Or(os.Getenv("WARDEN_SOCKET"), client.DefaultSocket) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Run a script in a new container with a memory limit.
func Example() {
	ctx := context.Background()
	c := client.New(socket())
	defer c.Close()

	created, err := c.Create(ctx, &proto.CreateRequest{Limits: &proto.Limits{MemoryBytes: new(uint64(64 << 20))}})
	check(err)
	result, err := c.Run(ctx, &proto.RunRequest{Handle: created.Handle, Script: new("echo hello from $USER; exit 3")})
	check(err)
	fmt.Print(result.GetStdout())
	fmt.Println("status", result.GetExitStatus())
	check(c.Destroy(ctx, created.GetHandle()))
	// Output:
	// hello from vcap
	// status 3
}

// Pipe data through a process. Input and output flow at the same time, so
// neither has a limit on its size.
func ExampleClient_Exec() {
	ctx := context.Background()
	c := client.New(socket())
	defer c.Close()
	created, err := c.Create(ctx, &proto.CreateRequest{})
	check(err)
	handle := created.GetHandle()

	job, err := c.Exec(ctx, &proto.ExecRequest{Handle: &handle, Argv: []string{"sort"}, Stdin: new(true)})
	check(err)
	sent := make(chan error, 1)
	go func() {
		stdin := c.Input(ctx, handle, job)
		_, err := io.WriteString(stdin, "pear\napple\n")
		sent <- errors.Join(err, stdin.Close())
	}()
	exit, err := c.Attach(ctx, handle, job, &client.Output{Stdout: os.Stdout, Stderr: os.Stderr})
	check(errors.Join(err, <-sent))
	fmt.Println("code", exit.GetCode())
	check(c.Destroy(ctx, handle))
	// Output:
	// apple
	// pear
	// code 0
}

func ExampleClient_Events() {
	ctx := context.Background()
	c := client.New(socket())
	defer c.Close()

	events, err := c.Events(ctx, &proto.EventsRequest{Handle: new("watched")})
	check(err)
	defer events.Close()
	_, err = c.Create(ctx, &proto.CreateRequest{Handle: new("watched")})
	check(err)

	event, err := events.Next()
	check(err)
	fmt.Println(event.GetType(), event.GetHandle())
	check(c.Destroy(ctx, "watched"))
	// Output: create watched
}

func ExampleError() {
	c := client.New(socket())
	defer c.Close()

	_, err := c.Info(context.Background(), "no-such-container")
	if errors.Is(err, client.ErrUnknownHandle) {
		fmt.Println("it is gone")
	} else if refusal, ok := errors.AsType[*client.Error](err); ok {
		fmt.Println(refusal.Message, refusal.Advice)
	}
	// Output: it is gone
}
