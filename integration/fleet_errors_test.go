//go:build !guest

package integration_test

import (
	"encoding/json"
	"testing"

	"github.com/warden/warden/integration/fleettest"
)

func TestFleetKeepsErrorCodesAndContainerIDs(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 1})
	var created struct {
		ID string `json:"container_id"`
	}
	mustDo(t, json.Unmarshal([]byte(f.Ctl("create", "web", "--json")), &created))

	const unknownHandle = `"code":"not_found","subject":"container"`
	fleetRefuses(t, f.Try("--json", "info", "nope"), unknownHandle)
	fleetRefuses(t, f.Try("--json", "destroy", "web", "--container_id", "other"), unknownHandle)
	fleetRefuses(t, f.Try("--json", "create", "web"), `"code":"already_exists","subject":"container"`)
	fleetRefuses(t, f.Try("--json", "net_in_remove", "web", "1"), `"code":"not_found","subject":"port"`)
	fleetRefuses(t, f.Try("--json", "image", "remove", "nope"), `"code":"not_found","subject":"image"`)
	want := `{"containers":[{"handle":"nope","error":"unknown handle","error_code":"not_found","error_subject":"container"}]}` + "\n"
	if got := f.Ctl("--json", "bulk_info", "nope"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	f.Ctl("fleet", "cordon", "a")
	fleetRefuses(t, f.Try("--json", "create"), `"code":"exhausted"`)
	f.Ctl("destroy", "web", "--container_id", created.ID)
}
