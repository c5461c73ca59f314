package harness

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	socketKey = "server.unix_domain_path"
	depotKey  = "server.container_depot_path"
	cgroupKey = "server.cgroup_parent"
)

// An Option says how a host's server is started.
type Option func(*machine)

// Set gives a key of the configuration, such as "network.mtu", a value that
// YAML can encode; nil is YAML's null. The socket, the depot and, on cgroup v2,
// the cgroup parent are set already. So is one warm container, in tests.
func Set(key string, value any) Option {
	return func(m *machine) {
		m.settings[key] = value
		switch path, _ := value.(string); key {
		case socketKey:
			m.Socket = path
		case depotKey:
			m.Depot = path
		}
	}
}

// Unset leaves a key out of the configuration.
func Unset(key string) Option { return func(m *machine) { delete(m.settings, key) } }

// NoConfig starts the server without --config. Its default paths lead to the
// host's Socket and Depot, but what it mounts there shows only in Host.Do.
func NoConfig() Option { return func(m *machine) { m.noConfig = true } }

// ConfigText is the configuration file, byte for byte, in place of what Set
// makes. Set the socket and the depot as well, unless the text leaves them out.
func ConfigText(text string) Option {
	return func(m *machine) {
		m.configText = &text
		delete(m.settings, cgroupKey)
	}
}

// Env adds KEY=VALUE entries to the server's environment. The last for a key wins.
func Env(entries ...string) Option {
	return func(m *machine) { m.serverEnv = append(m.serverEnv, entries...) }
}

// Server starts another program in place of wardend: another release, or a
// wrapper such as prlimit that executes it. --config follows the arguments.
func Server(program string, args ...string) Option {
	return func(m *machine) { m.program = append([]string{program}, args...) }
}

// Configure applies options, which take effect when the server next starts.
func (h *Host) Configure(options ...Option) {
	for _, option := range options {
		option(h.machine)
	}
	h.env = []string{"PATH=" + searchPath(h.toolDir()), "WARDEN_SOCKET=" + h.Socket}
}

// ConfigFile writes the configuration and returns its path.
func (h *Host) ConfigFile() string {
	h.t.Helper()
	path, err := h.writeConfig()
	must(h.t, err)
	return path
}

func (h *Host) writeConfig() (string, error) {
	path := filepath.Join(h.Dir, "warden.yml")
	if h.configText != nil {
		return path, os.WriteFile(path, []byte(*h.configText), 0o644)
	}
	document := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(h.settings)) {
		section, names := document, strings.Split(key, ".")
		for _, name := range names[:len(names)-1] {
			next, ok := section[name].(map[string]any)
			if !ok {
				next = map[string]any{}
				section[name] = next
			}
			section = next
		}
		section[names[len(names)-1]] = h.settings[key]
	}
	text, err := yaml.Marshal(document)
	if err != nil {
		return "", err
	}
	return path, os.WriteFile(path, text, 0o644)
}

// searchPath is a PATH of first, Warden's programs and the system's.
func searchPath(first ...string) string {
	return strings.Join(append(first, Binary(""), os.Getenv("PATH"), "/usr/sbin", "/sbin"), ":")
}
