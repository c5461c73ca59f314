package config

import (
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/warden/warden/internal/feature"
)

var usualEphemeral = Range{32768, 28232}

func mustParse(t *testing.T, text string) (*Config, []string) {
	t.Helper()
	cfg, warnings, err := parse("w.yml", []byte(text), usualEphemeral)
	if err != nil {
		t.Fatal(err)
	}
	return cfg, warnings
}

func deployed(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/deployed.yml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDefaults(t *testing.T) {
	want := &Config{
		Server: Server{
			Socket: "/tmp/warden.sock", SocketMode: 0o755, Depot: "/var/lib/warden", GraceTime: new(uint32(300)), Rlimits: map[string]uint64{},
			JobOutputLimit: 10485760, DiskQuota: true, DiskImageSize: 128 << 30, WarmContainers: 4, ExtraWarmContainers: 128, PidsLimit: 4096, Features: feature.All(),
		},
		Network:    Network{Start: netip.MustParseAddr("10.254.0.0"), Size: 1024, MTU: 1500},
		Port:       Range{61000, 4001},
		User:       User{Range{10000, 1024}, 0x70000000},
		HealthPort: 2345,
	}
	for _, text := range []string{"", "---\n", "# nothing\n", "server:\nnetwork: ~\nfleet:\n  name:\n", "logging: {level: ''}"} {
		if got, warnings := mustParse(t, text); !reflect.DeepEqual(got, want) || warnings != nil {
			t.Errorf("%q gives %+v and %q, want %+v", text, got, warnings, want)
		}
	}
}

func TestDeployedFileHoweverSaved(t *testing.T) {
	want, _ := mustParse(t, "")
	want.Logging = Logging{slog.LevelDebug - 2, "/srv/log/warden.log", "cell.warden"}
	s := &want.Server
	s.Socket, s.SocketMode, s.Depot, s.Rootfs, s.Pidfile = "/srv/run/warden.sock", 0o770, "/srv/depot", "/srv/stacks/default", "/srv/run/warden.pid"
	s.GraceTime, s.DiskQuota, s.Rlimits = nil, false, map[string]uint64{"core": math.MaxUint64, "nofile": 8192}
	want.Network = Network{netip.MustParseAddr("10.200.4.0"), 128, 1400, []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}, true, nil}
	want.User.Range, want.HealthPort = Range{30000, 128}, 2400

	clean := deployed(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":          clean,
		"CRLF":           strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":            "\ufeff" + clean,
		"UTF-16":         utf16,
		"blank lines":    "\n\n" + strings.ReplaceAll(clean, "\n", "  \n\n") + "---\n",
		"quoted":         regexp.MustCompile(`(?m): ([-0-9a-z/].*)$`).ReplaceAllString(clean, `: "$1"`),
		"YAML 1.1 words": strings.NewReplacer("true", "Yes", "false", "off").Replace(clean),
		"mode as typed":  strings.Replace(clean, "0770", "770", 1),
		"mode as dumped": strings.Replace(clean, "0770", "504", 1),
		"anchors":        strings.NewReplacer("  pool_size: 128\n  mtu", "  <<: &pool {pool_size: 128, mtu: 9000}\n  mtu", "30000\n  pool_size: 128", "30000\n  pool_size: 0x80").Replace(clean),
	} {
		if got, warnings := mustParse(t, text); !reflect.DeepEqual(got, want) || warnings != nil {
			t.Errorf("%s: got %+v and %q, want %+v", name, got, warnings, want)
		}
	}
}

func TestValues(t *testing.T) {
	for _, c := range []struct {
		text string
		get  func(*Config) any
		want string
	}{
		{"server: {container_grace_time: 0}", func(c *Config) any { return *c.Server.GraceTime }, "0"},
		{"server: {job_output_limit: 2M}", func(c *Config) any { return c.Server.JobOutputLimit }, "2097152"},
		{"server: {quota: {image_size: 1_073_741_824}}", func(c *Config) any { return c.Server.DiskImageSize }, "1073741824"},
		{"server: {container_rootfs_path: 'docker://debian:12'}", func(c *Config) any { return c.Server.Rootfs }, "docker://debian:12"},
		{"server: {disabled_features: [pause, ~]}", func(c *Config) any { return feature.All().Minus(c.Server.Features) }, `"pause" (9)`},
		{"server: {cgroup_parent: a/b, warm_containers: 0, container_pids_limit: 0, syslog_socket: /s/}",
			func(c *Config) any {
				return fmt.Sprint(c.Server.CgroupParent, c.Server.WarmContainers, c.Server.PidsLimit, c.Server.SyslogSocket)
			}, "a/b0 0/s"},
		{"logging: {level: off}", func(c *Config) any { return c.Logging.Level == LevelOff }, "true"},
		{"health_check_server.port: 0", func(c *Config) any { return c.HealthPort }, "0"},
		{"network: {pool_network: 172.16.9.1/22}", func(c *Config) any { return fmt.Sprint(c.Network.Start, c.Network.Size) }, "172.16.8.0 256"},
		{"network: {release_delay: 0.5, deny_networks: [db.invalid, 10/8], allow_networks: 0/0}", func(c *Config) any { return c.Network.Allow }, "[0.0.0.0/0]"},
		{"network: {allow_networks: ['localhost,10.0.0.1-10.0.0.3']}", func(c *Config) any { return c.Network.Allow }, "[127.0.0.1/32 10.0.0.1/32 10.0.0.2/31]"},
		{"network: {allow_networks: [1.2.3.4, 10.1.2.3/8, 10.9.0.0/255.255.0.0]}", func(c *Config) any { return c.Network.Allow }, "[1.2.3.4/32 10.0.0.0/8 10.9.0.0/16]"},
		{"network: {dns_servers: 192.0.2.53}", func(c *Config) any { return c.Network.DNS }, "[192.0.2.53]"},
		{"port: {pool_start_port: 64000}", func(c *Config) any { return c.Port }, "{64000 1001}"},
		{"port: {pool_start_port: 65500}", func(c *Config) any { return c.Port }, "{65500 36}"},
		{"user: {pool_size: 20000}", func(c *Config) any { return c.User.blocks().end }, "2147352576"},
		{"fleet: {etcd: 'http://192.0.2.1:2379', name: a, listen: '192.0.2.2:7777', tls_dir: /t}", func(c *Config) any { return *c.Fleet }, "{[http://192.0.2.1:2379] a 192.0.2.2:7777 /t 60}"},
	} {
		if cfg, warnings := mustParse(t, c.text); fmt.Sprint(c.get(cfg)) != c.want || warnings != nil {
			t.Errorf("%s gives %v and %q, want %s", c.text, c.get(cfg), warnings, c.want)
		}
	}
}

func TestWrongValuesNameFileKeyAndWhatIsAllowed(t *testing.T) {
	for text, want := range map[string]string{
		"\nnetwork:\n  mtu: big":                               `w.yml:3: network.mtu: got "big", want a whole number from 68 to 65535`,
		"network: {mtu: 01400}":                                "network.mtu: got",
		"network: {mtu: [1500]}":                               "network.mtu: got a list",
		"network: 5":                                           `network: got "5", want lines`,
		"- a":                                                  "w.yml:1: got a list",
		"server:\n\tpidfile: x":                                "w.yml:2: the line is indented with a tab",
		"server:\r\n\r\n\u00a0\u00a0pidfile: x":                "w.yml:3: the line is indented with a no-break",
		"\xff\xfea\x00:\x00\n\x00\xa0\x00b\x00:\x00":           "w.yml:2: the line is indented with a no-break",
		"server:\n  pidfile:\u00a0x":                           "w.yml:2: the line has a no-break",
		"server:\n  pidfile: “x”":                              "w.yml:2: the value has typographic quotes",
		"```yaml\nserver:\n```":                                "w.yml:1: this is a Markdown code fence",
		"server: [":                                            "w.yml: yaml: line 1",
		"network: {dns_servers: [dns.example]}":                "want an IP address, not a host name",
		"server: {container_klass: Insecure}":                  "want Warden::Container::Linux",
		"server: {allow_nested_warden: true}":                  "needs CAP_SYS_ADMIN",
		"server: {unix_domain_permissions: 0999}":              "want an octal mode",
		"server: {container_grace_time: -1}":                   "or ~ for never",
		"server: {container_rlimits: {core: -2}}":              "server.container_rlimits.core: got",
		"server: {disabled_features: [base]}":                  "those are processes, images",
		"server: {cgroup_parent: a/../..}":                     "server.cgroup_parent: got",
		"server: {pidfile: \"a\\nb\"}":                         `got "a\nb"`,
		"logging: {level: loud}":                               "want off, fatal",
		"network: {pool_network: 127.0.0.0/24}":                "network.pool_network: the pool reaches into 127.0.0.0/8",
		"network: {pool_start_address: 10.0.0.1}":              "begins a /30",
		"network: {deny_networks: ['::/0']}":                   `"::/0" is not an IPv4 address`,
		"network: {allow_networks: [1.0.0.0/0.0.0.255]}":       "a netmask has its ones first",
		"port: {pool_start_port: 65000, pool_size: 600}":       "want at most the 536 ports",
		"user: {id_block_start: 2147000000}":                   "user.id_block_start: got 2147000000, want at most 2080374784",
		"user: {id_block_start: 65536, pool_start_uid: 70000}": "outside the id blocks",
		"fleet: {replace_after: 0}":                            "from 1 to",
		"fleet: {name: a}":                                     "w.yml: fleet.etcd: missing",
		"fleet: {listen: ':7777'}":                             "that clients can reach",
		"&a {<<: *a}":                                          "more than 10000 keys",
		"network: {mtu: 1, pool_size: x}":                      "65535\nw.yml:1: network.pool_size",
	} {
		if _, _, err := parse("w.yml", []byte(text), usualEphemeral); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives the error %v, want %q", text, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	cfg, got := mustParse(t, `server:
  MTU: 1400
  colour: {a: b}
network:
  mtu: 1300
  mtu: 1200
  pool_network: 10.1.0.0/24
  pool_size: 3
---
user: {pool_size: 1}
`)
	want := []string{
		`w.yml:2: unknown key "server.MTU" is ignored; did you mean network.mtu?`,
		`w.yml:3: unknown key "server.colour" is ignored`,
		`w.yml:5: "mtu" is ignored, because line 6 repeats it`,
		"w.yml:10: only the first YAML document is read",
		"w.yml:7: network.pool_network is used; pool_start_address and pool_size count only together",
	}
	if !slices.Equal(got, want) || cfg.Network.MTU != 1200 || cfg.Network.Size != 64 || cfg.User.Size != 1024 {
		t.Errorf("got %+v and %q, want %q", cfg, got, want)
	}
}

func TestUnreadableFiles(t *testing.T) {
	for path, want := range map[string]string{"testdata/none.yml": "no such file", "testdata": "is a directory", "/dev/zero": "1 MiB"} {
		if _, _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s gives the error %v, want %q", path, err, want)
		}
	}
}

func TestAcceptedPoolsFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := ""
		for _, key := range []string{"user.pool_start_uid", "user.pool_size", "user.id_block_start", "port.pool_start_port", "port.pool_size", "network.pool_size"} {
			if rapid.Bool().Draw(t, "set") {
				text += fmt.Sprintf("%s: %d\n", key, rapid.Uint32().Draw(t, key))
			}
		}
		low := rapid.Uint32Range(1024, 65535).Draw(t, "ephemeral")
		c, _, err := parse("w.yml", []byte(text), Range{low, rapid.Uint32Range(1, 65536-low).Draw(t, "size")})
		if err == nil && (c.User.blocks().end > 1<<31 || c.User.span().end > 1<<31 || c.User.blocks().overlaps(c.User.span()) ||
			c.Port.Start == 0 || c.Port.Size == 0 || c.Port.span().end > 65536 || c.Network.span().end > 1<<32) {
			t.Fatalf("accepted %+v", c)
		}
	})
}

func TestOverlaps(t *testing.T) {
	etc := t.TempDir()
	for file, text := range map[string]string{"passwd": "root:x:0:0::/:\napp:x:10005:100::/:\n", "group": "users:x:100:\n", "subuid": "app:100000:65536\n"} {
		if err := os.WriteFile(filepath.Join(etc, file), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	h := host{usualEphemeral, claimedIDs(etc), []route{{netip.MustParsePrefix("10.254.15.0/24"), "eth1"}}}

	apart, _ := mustParse(t, "{user: {pool_start_uid: 10006}, network: {pool_network: 10.254.16.0/20}}")
	if got := apart.overlaps(h); got != nil {
		t.Errorf("got %q for pools that only touch", got)
	}
	colliding, _ := mustParse(t, "{user: {id_block_start: 165535}, port: {pool_start_port: 60999}}")
	got := strings.Join(colliding.overlaps(h), "\n")
	for _, want := range []string{"ephemeral ports 32768-60999", `10000-11023 overlaps user "app"`, `the ids of "app" in ` + etc + "/subuid", "10.254.15.0/24 on eth1"} {
		if !strings.Contains(got, want) {
			t.Errorf("got %s\nwant %q in it", got, want)
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for key := range new(draft).keys() {
		_, name, _ := strings.Cut(strings.TrimPrefix(key, "server.container_rlimits"), ".")
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("docs/configuration.md lacks %s", key)
		}
	}
}
