// Command sandbox-demo starts a server and a gateway on a throwaway host, and runs
// examples/sandbox against them from a second host. It needs root and changes
// nothing on the machine.
package main

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/warden/warden/integration/gatewaytest"
	"github.com/warden/warden/integration/harness"
)

const timing = `import { Sandbox } from 'e2b'
const times = []
for (let i = 0; i < 11; i++) {
  await new Promise((wake) => setTimeout(wake, 500))
  const began = performance.now()
  const sandbox = await Sandbox.create()
  await sandbox.commands.run('true')
  times.push(performance.now() - began)
  await sandbox.kill()
}
console.log('median of 11:', times.sort((a, b) => a - b)[5].toFixed(1), 'ms')`

func main() {
	harness.Program(func(t harness.TB) {
		run := func(cmd *exec.Cmd) {
			if cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr; cmd.Run() != nil {
				t.Fatalf("%s: %v", cmd.Args[len(cmd.Args)-1], cmd.ProcessState)
			}
		}
		fmt.Println("# Start the server, with a restricted socket, on a throwaway host")
		h := harness.Start(t, harness.Restricted())
		fmt.Println("\n# Start warden-gateway there, as the user nobody")
		g := gatewaytest.OnHost(t, h, []string{"demo"})
		fmt.Print(g.Log())

		fmt.Println("\n# Run examples/sandbox/hello.ts, which uses E2B's own SDK, from another host")
		fmt.Printf("$ E2B_API_URL=%[1]s E2B_SANDBOX_URL=%[1]s E2B_API_KEY=e2b_... npx tsx hello.ts\n", g.URL)
		run(g.Node(t, "examples/sandbox", "demo", "--import", "tsx", "hello.ts"))

		fmt.Println("\n# Time from Sandbox.create to the result of the first command")
		run(g.Node(t, "examples/sandbox", "demo", "--input-type=module", "--eval", timing))
	})
}
