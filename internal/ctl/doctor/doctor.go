// Package doctor checks, without changing anything, whether a host has what
// wardend needs.
package doctor

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/rootfs"
)

// A Status grades a finding.
type Status string

// Warn means that containers run, but something else does not.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// A Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

func ok(format string, args ...any) Finding {
	return Finding{Status: OK, Detail: fmt.Sprintf(format, args...)}
}
func warn(detail, fix string) Finding { return Finding{Status: Warn, Detail: detail, Fix: fix} }
func fail(detail, fix string) Finding { return Finding{Status: Fail, Detail: detail, Fix: fix} }

// A Host is what the checks look at.
type Host struct {
	// Files is the root directory.
	Files fs.FS
	// Run returns a program's output, or [exec.ErrNotFound].
	Run func(ctx context.Context, program string, args ...string) (string, error)
	// CheckNFTables returns what keeps a server from using the nft back end.
	CheckNFTables func() error
	// NameServers returns those that a new container would get.
	NameServers func() ([]netip.Addr, error)
	IsRoot      bool
	// Depot is an absolute path without links. Quota says that disk limits are enabled.
	Depot string
	Quota bool
}

// ThisHost returns the host that the program runs on, as a server with the given
// configuration would use it.
func ThisHost(cfg *config.Config) Host {
	depot := cfg.Server.Depot
	if resolved, err := filepath.EvalSymlinks(depot); err == nil {
		depot = resolved
	}
	nameServers := func() ([]netip.Addr, error) {
		conf, _, err := rootfs.ResolvConf(cfg.Network.DNS)
		return rootfs.NameServers(conf), err
	}
	return Host{
		Files: os.DirFS("/"), Run: run, CheckNFTables: firewall.CheckNFTables, NameServers: nameServers,
		IsRoot: os.Geteuid() == 0, Depot: depot, Quota: cfg.Server.DiskQuota,
	}
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	// An ordinary user's PATH lacks the sbin directories that the server's has.
	for _, candidate := range []string{program, "/usr/sbin/" + program, "/sbin/" + program} {
		if path, err := exec.LookPath(candidate); err == nil {
			cmd := exec.CommandContext(ctx, path, args...)
			cmd.WaitDelay = time.Second
			output, err := cmd.CombinedOutput()
			return strings.TrimSpace(string(output)), err
		}
	}
	return "", exec.ErrNotFound
}

// Examine runs every check.
func (h Host) Examine(ctx context.Context) []Finding {
	named := func(check string, f Finding) Finding {
		f.Check = check
		return f
	}
	return []Finding{
		named("user", h.user()),
		named("kernel", h.kernel()),
		named("namespaces", h.namespaces()),
		named("modules", h.modules()),
		named("cgroups", h.cgroups()),
		named("iptables", h.iptables(ctx)),
		named("forwarding", h.forwarding()),
		named("dns", h.dns()),
		named("depot", h.depot()),
		named("quotas", h.quotas(ctx)),
	}
}

// read returns a file's text, or "" if it cannot be read.
func (h Host) read(path string) string {
	data, _ := fs.ReadFile(h.Files, strings.TrimPrefix(path, "/"))
	return strings.TrimSpace(string(data))
}

func (h Host) exists(path string) bool {
	_, err := fs.Lstat(h.Files, strings.TrimPrefix(path, "/"))
	return err == nil
}
