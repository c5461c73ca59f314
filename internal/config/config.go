// Package config reads wardend's YAML file.
package config

import (
	"io/fs"
	"log/slog"
	"net/netip"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
)

// Config is a validated configuration with its defaults filled in.
type Config struct {
	Server  Server
	Logging Logging
	Network Network
	Port    Range
	User    User
	// HealthPort is 0 when the health server is off.
	HealthPort uint16
	// Fleet is nil for a server that stands alone.
	Fleet *Fleet
	// Owners is nil for a server without a restricted socket.
	Owners *Owners
}

// Server holds the keys under "server". Its paths are absolute or empty.
type Server struct {
	Socket     string
	SocketMode fs.FileMode
	// Rootfs is a directory or an image; empty for the built-in one.
	Rootfs string
	Depot  string
	// GraceTime is in seconds; nil means never.
	GraceTime *uint32
	// Rlimits holds only the limits that the file sets. Unlimited is math.MaxUint64.
	Rlimits        map[string]uint64
	JobOutputLimit int64
	DiskQuota      bool
	DiskImageSize  int64
	Pidfile        string
	SyslogSocket   string
	// CgroupParent is as written: a relative one lies beneath the server's own cgroup.
	CgroupParent   string
	WarmContainers int
	// ExtraWarmContainers bounds how far the warm pool grows after bursts.
	ExtraWarmContainers int
	// PidsLimit is what a new container gets; 0 means none.
	PidsLimit uint64
	Features  compat.Features
}

// Logging says where the server's own log goes.
type Logging struct {
	Level slog.Level
	// File is empty for standard error.
	File string
	// Syslog is the name to log under, or empty for no syslog.
	Syslog string
}

// Network holds the address pool and the rules that all containers share.
type Network struct {
	Start netip.Addr
	// Size counts /30 subnets.
	Size            uint32
	MTU             int
	Allow           []netip.Prefix
	AllowHostAccess bool
	DNS             []netip.Addr
}

// A Range is Size consecutive numbers from Start.
type Range struct{ Start, Size uint32 }

// User holds the uid pool. The container with uid Start+i takes its other ids
// from the i'th block of 65,536 after IDBlockStart.
type User struct {
	Range
	IDBlockStart uint32
}

// Fleet says how the server joins a fleet.
type Fleet struct {
	Etcd                 []string
	Name, Listen, TLSDir string
	// ReplaceAfter is how many seconds a host must be unreachable before its apps move.
	ReplaceAfter uint32
}

// defaults leaves out the port pool and the id blocks, which depend on the host
// and on other keys.
func defaults() Config {
	return Config{
		Server: Server{
			Socket:              "/tmp/warden.sock",
			SocketMode:          0o755,
			Depot:               "/var/lib/warden",
			GraceTime:           new(uint32(300)),
			Rlimits:             map[string]uint64{},
			JobOutputLimit:      10 << 20,
			DiskQuota:           true,
			DiskImageSize:       128 << 30,
			WarmContainers:      4,
			ExtraWarmContainers: 128,
			PidsLimit:           4096,
			Features:            feature.All(),
		},
		Network: Network{
			Start: netip.AddrFrom4([4]byte{10, 254, 0, 0}),
			Size:  1024,
			MTU:   1500,
		},
		User:       User{Range: Range{Start: 10000, Size: 1024}},
		HealthPort: 2345,
	}
}
