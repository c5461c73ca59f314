package fleet_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warden/warden/fleet"
	"github.com/warden/warden/proto"
)

func Example() {
	ctx := context.Background()
	f, err := fleet.New([]string{"https://198.51.100.254:2379"}, "/etc/warden/tls")
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()

	created, err := f.Create(ctx, &proto.CreateRequest{Handle: new("build-7")})
	if err != nil {
		log.Fatal(err)
	}
	host, err := f.Host(ctx, created.GetHandle())
	if err != nil {
		log.Fatal(err)
	}
	result, err := host.Client.Run(ctx, &proto.RunRequest{Handle: created.Handle, Script: new("uname -r")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s runs Linux %s", host.Name, result.GetStdout())
}
