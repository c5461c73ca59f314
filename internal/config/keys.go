package config

import (
	"errors"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/iprange"
)

const (
	graceTimeKey = "server.container_grace_time"
	linuxKlass   = "Warden::Container::Linux"
	// maxSocketPath is the size of sockaddr_un's sun_path, less the final NUL.
	maxSocketPath = 107
)

// LevelOff is above the level of every log record.
const LevelOff = slog.Level(math.MaxInt32)

// A draft is a Config and the values that count only together with others.
type draft struct {
	Config
	poolNetwork netip.Prefix
	fleet       Fleet
	owners      Owners
	users       *yaml.Node
}

// keys returns every key of the file with the setter that stores it in d.
func (d *draft) keys() map[string]setter {
	server, network := &d.Server, &d.Network
	keys := map[string]setter{
		"server.unix_domain_path":         socketPath().into(&server.Socket),
		"server.unix_domain_permissions":  permissions().into(&server.SocketMode),
		"server.container_klass":          klass().into(new(string)),
		"server.container_rootfs_path":    rootfs().into(&server.Rootfs),
		"server.container_depot_path":     absolutePath().into(&server.Depot),
		graceTimeKey:                      d.setGraceTime,
		"server.container_pids_limit":     number[uint64](0, 1<<22).into(&server.PidsLimit),
		"server.job_output_limit":         size(1, 1<<40).into(&server.JobOutputLimit),
		"server.quota.disk_quota_enabled": boolean().into(&server.DiskQuota),
		"server.quota.image_size":         size(64<<20, 8<<40).into(&server.DiskImageSize),
		"server.allow_nested_warden":      refuseNesting,
		"server.pidfile":                  absolutePath().into(&server.Pidfile),
		"server.syslog_socket":            socketPath().into(&server.SyslogSocket),
		"server.cgroup_parent":            cgroupPath().into(&server.CgroupParent),
		"server.warm_containers":          number(0, 256).into(&server.WarmContainers),
		"server.extra_warm_containers":    number(0, 1024).into(&server.ExtraWarmContainers),
		"server.disabled_features":        d.disableFeatures,

		"health_check_server.port": number[uint16](0, math.MaxUint16).into(&d.HealthPort),

		"logging.level":  level().into(&d.Logging.Level),
		"logging.file":   absolutePath().into(&d.Logging.File),
		"logging.syslog": anyText().into(&d.Logging.Syslog),

		"network.pool_network":       poolNetwork().into(&d.poolNetwork),
		"network.pool_start_address": poolStart().into(&network.Start),
		"network.pool_size":          number[uint32](1, maxSubnets).into(&network.Size),
		"network.release_delay":      anyText().into(new(string)), // the pool's order meets any delay
		"network.mtu":                number(68, math.MaxUint16).into(&network.MTU),
		"network.allow_networks":     networksInto(&network.Allow, iprange.SystemResolver()),
		"network.deny_networks":      networksInto(new([]netip.Prefix), iprange.IgnoreNames), // all is denied already
		"network.allow_host_access":  boolean().into(&network.AllowHostAccess),
		"network.dns_servers":        address().listInto(&network.DNS),

		"port.pool_start_port": number[uint32](1, math.MaxUint16).into(&d.Port.Start),
		"port.pool_size":       number[uint32](1, math.MaxUint16).into(&d.Port.Size),

		"user.pool_start_uid": number[uint32](1, idLimit-1).into(&d.User.Start),
		"user.pool_size":      number[uint32](1, maxUsers).into(&d.User.Size),
		"user.id_block_start": number[uint32](blockSize, idLimit-blockSize).into(&d.User.IDBlockStart),

		"fleet.etcd":    etcdURL().listInto(&d.fleet.Etcd),
		"fleet.name":    memberName().into(&d.fleet.Name),
		"fleet.listen":  hostPort().into(&d.fleet.Listen),
		"fleet.tls_dir": absolutePath().into(&d.fleet.TLSDir),

		"fleet.replace_after": number[uint32](1, math.MaxUint32).into(&d.fleet.ReplaceAfter),
	}
	for name := range strings.FieldsSeq("as core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio sigpending stack") {
		keys["server.container_rlimits."+name] = func(node *yaml.Node) (err error) {
			server.Rlimits[name], err = rlimit().read(node)
			return err
		}
	}
	d.addOwnerKeys(keys)
	return keys
}

func (d *draft) setGraceTime(node *yaml.Node) error {
	if isNull(node) {
		d.Server.GraceTime = nil
		return nil
	}
	grace := number[uint32](0, math.MaxUint32)
	grace.want = "whole seconds, or ~ for never"
	return grace.into(d.Server.GraceTime)(node)
}

func (d *draft) disableFeatures(node *yaml.Node) error {
	var names []string
	err := anyText().listInto(&names)(node)
	if err == nil {
		d.Server.Features, err = feature.Without(names)
	}
	return err
}

func refuseNesting(node *yaml.Node) error {
	nested, err := boolean().read(node)
	if nested {
		return errors.New("only false is allowed: a nested server needs CAP_SYS_ADMIN, which no container has")
	}
	return err
}

func klass() kind[string] {
	return kind[string]{linuxKlass + ", since this server has no containers without isolation", func(text string) (string, bool) {
		return text, text == linuxKlass
	}}
}

func socketPath() kind[string] {
	return kind[string]{"a path of at most 107 bytes, the most that a socket's address holds", func(text string) (string, bool) {
		path, ok := absolutePath().parse(text)
		return path, ok && len(path) <= maxSocketPath
	}}
}

func rootfs() kind[string] {
	return kind[string]{"a directory or an image", func(text string) (string, bool) {
		if feature.IsImage(text) {
			return text, true
		}
		return absolutePath().parse(text)
	}}
}

func cgroupPath() kind[string] {
	return kind[string]{`a cgroup's path, without ".."`, func(text string) (string, bool) {
		return text, !slices.Contains(strings.Split(text, "/"), "..")
	}}
}

func level() kind[slog.Level] {
	return kind[slog.Level]{"off, fatal, error, warn, info, debug, debug1, debug2 or all", func(text string) (slog.Level, bool) {
		level, ok := map[string]slog.Level{
			"off": LevelOff, "fatal": slog.LevelError + 4, "error": slog.LevelError, "warn": slog.LevelWarn, "info": slog.LevelInfo,
			"debug": slog.LevelDebug, "debug1": slog.LevelDebug - 1, "debug2": slog.LevelDebug - 2, "all": slog.LevelDebug - 4,
		}[strings.ToLower(text)]
		return level, ok
	}}
}

func poolNetwork() kind[netip.Prefix] {
	return kind[netip.Prefix]{"an IPv4 network from /8 to /30, such as 10.254.0.0/20", func(text string) (netip.Prefix, bool) {
		prefix, ok := subnet().parse(text)
		return prefix, ok && prefix.Bits() >= 8 && prefix.Bits() <= 30
	}}
}

func poolStart() kind[netip.Addr] {
	return kind[netip.Addr]{"an IPv4 address that begins a /30, such as 10.254.0.0", func(text string) (netip.Addr, bool) {
		addr, ok := address().parse(text)
		return addr, ok && addr.Is4() && addr.As4()[3]%4 == 0
	}}
}

func etcdURL() kind[string] {
	return kind[string]{"a URL such as https://192.0.2.1:2379", func(text string) (string, bool) {
		u, err := url.Parse(text)
		return text, err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
	}}
}

func memberName() kind[string] {
	const allowed = "abcdefghijklmnopqrstuvwxyz0123456789.-_"
	return kind[string]{`up to 253 letters, digits, ".", "-" and "_"`, func(text string) (string, bool) {
		return text, len(text) <= 253 && strings.Trim(strings.ToLower(text), allowed) == ""
	}}
}

func hostPort() kind[string] {
	return kind[string]{"an address and port that clients can reach, such as 192.0.2.1:7777", func(text string) (string, bool) {
		host, port, err := net.SplitHostPort(text)
		if err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
			return "", false
		}
		n, err := strconv.ParseUint(port, 10, 16)
		return text, err == nil && n > 0
	}}
}
