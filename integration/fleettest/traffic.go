package fleettest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/warden/warden/integration/harness"
)

const page = "hello\n"

// AppCommand returns wardenctl's arguments for starting a small web app.
func (f *Fleet) AppCommand(name string, instances int) []string {
	f.t.Helper()
	droplet := harness.TempDir(f.t)
	if err := os.WriteFile(filepath.Join(droplet, "index.html"), []byte(page), 0o644); err != nil {
		f.t.Fatalf("%v", err)
	}
	return []string{"app", "start", "--name", name, droplet, "--instances", fmt.Sprint(instances),
		"--memory", "64M", "--command", "busybox httpd -f -p $PORT"}
}

// Traffic is a steady flow of requests from the outside to every instance of every app.
type Traffic struct {
	stop    context.CancelFunc
	senders sync.WaitGroup

	mu       sync.Mutex // guards the fields below
	answered int
	failures []error
}

// StartTraffic sends requests until Stop, or the end of the test.
func (f *Fleet) StartTraffic() *Traffic {
	f.t.Helper()
	var instances []struct{ Address string }
	if err := json.Unmarshal([]byte(f.Ctl("app", "list", "--json")), &instances); err != nil || len(instances) == 0 {
		f.t.Fatalf("app list gave %d instances: %v", len(instances), err)
	}
	ctx, stop := context.WithCancel(f.Outside.Context())
	traffic := &Traffic{stop: stop}
	f.t.Cleanup(func() { traffic.Stop() })
	for _, instance := range instances {
		traffic.senders.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				got, err := f.Outside.Get("http://" + instance.Address + "/")
				if err == nil && got != page {
					err = fmt.Errorf("%s answered %q", instance.Address, got)
				}
				traffic.count(err)
			}
		})
	}
	return traffic
}

func (t *Traffic) count(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.failures = append(t.failures, err)
	} else {
		t.answered++
	}
}

// Stop ends the traffic and says how it went.
func (t *Traffic) Stop() (answered int, failures []error) {
	t.stop()
	t.senders.Wait()
	return t.answered, t.failures
}
