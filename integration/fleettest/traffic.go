package fleettest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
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
	var requests []func() error
	for _, instance := range instances {
		requests = append(requests, func() error { return f.get(instance.Address) })
	}
	return f.repeat(requests...)
}

// StartBalancedTraffic is StartTraffic as a load balancer would send it: to a port
// of each host in turn, until one takes the connection.
func (f *Fleet) StartBalancedTraffic(port string) *Traffic {
	return f.repeat(func() (err error) {
		// The second round is for an app that moved to an earlier host during the first.
		for _, h := range slices.Repeat(f.Hosts, 2) {
			if err = f.get(h.IP + ":" + port); !errors.Is(err, syscall.ECONNREFUSED) {
				break
			}
		}
		return err
	})
}

func (f *Fleet) get(address string) error {
	got, err := f.Outside.Get("http://" + address + "/")
	if err == nil && got != page {
		err = fmt.Errorf("%s answered %q", address, got)
	}
	return err
}

func (f *Fleet) repeat(requests ...func() error) *Traffic {
	ctx, stop := context.WithCancel(f.Outside.Context())
	traffic := &Traffic{stop: stop}
	f.t.Cleanup(func() { traffic.Stop() })
	for _, request := range requests {
		traffic.senders.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				traffic.count(request())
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
