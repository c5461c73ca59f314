package config

import (
	"strings"
	"testing"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
)

func TestAUsersQuotaBuildsOnTheCommonOne(t *testing.T) {
	cfg, warnings := mustParse(t, `
owners:
  users:
    root: {memory: "1G", cpus: 1.5}
    4242:
    nobody-at-all: {ports: 1}
    7: {port: 1}
  quota: {containers: 3}
server: {restricted_socket: /run/r.sock}
`)
	root, common := cfg.Owners.QuotaOf(owner.ForUID(0)), cfg.Owners.QuotaOf(owner.ForUID(1))
	if root[quota.Memory] != 1<<30 || root[quota.CPU] != 1500 || root[quota.Containers] != 3 || common[quota.Memory] != 8<<30 {
		t.Errorf("root has %v and others have %v", root, common)
	}
	if listed, ok := cfg.Owners.Users[owner.ForUID(4242)]; !ok || listed != common {
		t.Errorf("a uid that is only listed has %v", listed)
	}
	if len(warnings) != 2 || !strings.Contains(warnings[0], "no such user") || !strings.Contains(warnings[1], `"owners.users.7.port"`) {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestWrongOwnerKeysAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"server: {restricted_socket: /tmp/warden.sock}":                       "need different ones",
		"server: {restricted_socket: /r, quota: {disk_quota_enabled: false}}": "disk_quota_enabled",
		"owners: {users: [root]}":                                             "owners.users: got a list",
		"owners: {users: {root: {memory: lots}}}":                             `owners.users.root.memory: got "lots"`,
		"owners: {quota: {cpus: NaN}}":                                        "a number of cores",
	} {
		if _, _, err := parse("w.yml", []byte(text), usualEphemeral); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
