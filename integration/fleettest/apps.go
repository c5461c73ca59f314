package fleettest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/warden/warden/integration/harness"
)

// ReplaceAfter sets for how many seconds a host may be unreachable before its apps move.
func ReplaceAfter(seconds int) harness.Option { return harness.Set("fleet.replace_after", seconds) }

// An Instance is a row of app list --json.
type Instance struct {
	Index                                int
	Handle, State, Host, Address, Pinned string
}

// Instances returns those of an app's instances whose hosts answer.
func (f *Fleet) Instances(app string) (instances []Instance) {
	f.t.Helper()
	_ = json.Unmarshal([]byte(f.Try("app", "list", app, "--json").Stdout), &instances) // An app with none prints nothing.
	return instances
}

// Layout returns where an app's instances are, sorted, as in "a b c(starting)".
func (f *Fleet) Layout(app string) string {
	f.t.Helper()
	var places []string
	for _, i := range f.Instances(app) {
		place := Name(slices.IndexFunc(f.Hosts, func(h *harness.Host) bool { return h.IP == i.Host }))
		if i.State != "running" {
			place += "(" + i.State + ")"
		}
		places = append(places, place)
	}
	slices.Sort(places)
	return strings.Join(places, " ")
}

// AwaitLayout waits until an app has one of the layouts.
func (f *Fleet) AwaitLayout(app string, layouts ...string) {
	f.t.Helper()
	harness.Eventually(f.t, func() error {
		if got := f.Layout(app); !slices.Contains(layouts, got) {
			return fmt.Errorf("app %s is on %q, want one of %q", app, got, layouts)
		}
		return nil
	})
}
