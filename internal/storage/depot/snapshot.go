package depot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/netin"
)

// A State is a stage of a container's life that a snapshot can hold.
type State string

// The states.
const (
	Active  State = "active"
	Paused  State = "paused"
	Stopped State = "stopped"
)

// A Snapshot is what clients have been told of a container. One that others
// can see is never changed, and neither are its slices: change a copy.
//
// A later release must add its fields at the top level, where unknown keys
// survive this one's rewriting.
type Snapshot struct {
	Allocation Allocation `json:"allocation"`
	Handle     Text       `json:"handle"`
	// CreatedAt is Unix time in seconds.
	CreatedAt int64 `json:"created_at"`
	// CreatedNanos is the fraction of that second, which keeps containers in order.
	CreatedNanos int64 `json:"created_nanos,omitzero"`
	// RootfsName is the rootfs as the request or the configuration named it.
	RootfsName Text     `json:"rootfs_name"`
	State      State    `json:"state"`
	Events     []string `json:"events,omitempty"`
	// Mounts is nil if they were not recorded, and empty if there are none.
	Mounts  []Mount       `json:"mounts,omitzero"`
	Volumes []VolumeMount `json:"volumes,omitempty"`
	// MountUser is the USER[:GROUP] who owns the Mounts that have Own. Empty is vcap.
	MountUser   Text `json:"mount_user,omitzero"`
	AllowSetuid bool `json:"allow_setuid,omitzero"`
	// NeedsBoot means that whatever the kernel has of the machine is incomplete.
	NeedsBoot bool     `json:"needs_boot,omitzero"`
	Baseline  Baseline `json:"baseline,omitzero"`
	Settings

	// Main is nil unless the container was launched.
	Main *Main `json:"main,omitzero"`
	// SharedPort is nil unless the container is a member of one.
	SharedPort *SharedPort `json:"shared_port,omitzero"`
	// SurvivesOOM means that a kill for lack of memory does not stop the container.
	SurvivesOOM bool `json:"survives_oom,omitzero"`
	// OOMKills is how many of its cgroup's kills have been reported.
	OOMKills uint64 `json:"oom_kills,omitzero"`

	unknown map[string]json.RawMessage
}

// Settings are the part of a snapshot that requests change.
type Settings struct {
	// GraceTime is in seconds; nil is never.
	GraceTime *uint32         `json:"grace_time"`
	Limits    Limits          `json:"limits"`
	Mappings  []netin.Mapping `json:"mappings,omitempty"`
	Egress    []firewall.Rule `json:"egress,omitempty"`
	Labels    []Label         `json:"labels,omitempty"`
	Expiry    Expiry          `json:"expiry,omitzero"`
	// Groups are compared byte for byte. Their members know the container by
	// MemberNames: its handle as a host name, and then its aliases.
	Groups      []string `json:"groups,omitempty"`
	MemberNames []string `json:"member_names,omitempty"`
}

// Limits are zero where no request has set them.
type Limits struct {
	Memory uint64  `json:"memory,omitzero"`
	Shares uint64  `json:"cpu_shares,omitzero"`
	Cores  float64 `json:"cpu_cores,omitzero"`
	// Pids is nil under the server's default, and 0 for unlimited.
	Pids      *uint64     `json:"pids,omitzero"`
	Disk      disk.Limits `json:"disk,omitzero"`
	Bandwidth Bandwidth   `json:"bandwidth,omitzero"`
}

// Bandwidth is in bytes per second and bytes.
type Bandwidth struct {
	Rate  uint64 `json:"rate"`
	Burst uint64 `json:"burst"`
}

// A Label is a key and a value that a client attached.
type Label struct {
	Key   Text `json:"key"`
	Value Text `json:"value"`
}

// Text is a client's string. It is stored with Go's escapes, because it may
// hold any bytes and JSON holds only Unicode.
type Text string

// MarshalText implements [encoding.TextMarshaler].
func (t Text) MarshalText() ([]byte, error) {
	quoted := strconv.AppendQuote(nil, string(t))
	return quoted[1 : len(quoted)-1], nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (t *Text) UnmarshalText(escaped []byte) error {
	plain, err := strconv.Unquote(`"` + string(escaped) + `"`)
	if err != nil {
		return fmt.Errorf("text %q: %w", escaped, err)
	}
	*t = Text(plain)
	return nil
}

// Created returns when the container was created.
func (s *Snapshot) Created() time.Time { return time.Unix(s.CreatedAt, s.CreatedNanos) }

// Features returns the features that a server needs to take up the snapshot whole.
func (s *Snapshot) Features() compat.Features {
	ids := []compat.ID{feature.Base}
	for id, used := range map[compat.ID]bool{
		feature.Images:       s.Allocation.Image != "",
		feature.UDPPorts:     slices.ContainsFunc(s.Mappings, func(m netin.Mapping) bool { return m.Protocol == netin.UDP }),
		feature.PrivatePorts: slices.ContainsFunc(s.Mappings, func(m netin.Mapping) bool { return m.Address.IsValid() }),
		feature.Internet:     slices.ContainsFunc(s.Egress, func(r firewall.Rule) bool { return r.Internet || r.Deny }),
		feature.HostRules:    slices.ContainsFunc(s.Egress, func(r firewall.Rule) bool { return r.Host != "" }),
		feature.Groups:       len(s.Groups) > 0,
		feature.PidsLimit:    s.Limits.Pids != nil,
		feature.CPUCap:       s.Limits.Cores != 0,
		feature.StartMain:    s.Main != nil && s.Main.Health != nil && s.Main.Health.Port != 0,
		feature.SharedPorts:  s.SharedPort != nil,
		feature.Launch:       s.Main != nil,
		feature.OOMKill:      s.SurvivesOOM && s.Main == nil,
		feature.Start:        len(s.Mounts) > 0 || s.Baseline != Baseline{},
		feature.Keep:         s.Allocation.Keep,
		feature.Volumes:      len(s.Volumes) > 0,
		feature.OwnMounts:    slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.Own }),
		feature.Setuid:       s.AllowSetuid,
		feature.Pause:        s.State == Paused,
		feature.Labels:       len(s.Labels) > 0,
		feature.Expiry:       s.Expiry != Expiry{},
	} {
		if used {
			ids = append(ids, id)
		}
	}
	return feature.Of(ids...)
}

// ParseSnapshot reads and checks the content of a snapshot.json.
func ParseSnapshot(data []byte) (*Snapshot, error) {
	var s Snapshot
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &s.unknown); err != nil {
		return nil, err
	}
	maps.DeleteFunc(s.unknown, func(key string, _ json.RawMessage) bool { return isSnapshotKey(key) })
	return &s, s.validate()
}

var snapshotKeys = sync.OnceValue(func() (keys []string) {
	for _, t := range []reflect.Type{reflect.TypeFor[Snapshot](), reflect.TypeFor[Settings]()} {
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			keys = append(keys, name)
		}
	}
	return keys
})

// isSnapshotKey ignores case, as encoding/json does.
func isSnapshotKey(key string) bool {
	return slices.ContainsFunc(snapshotKeys(), func(name string) bool { return strings.EqualFold(name, key) })
}

func (s *Snapshot) validate() error {
	if err := s.Allocation.validate(); err != nil {
		return err
	}
	if s.Handle == "" {
		return errors.New("there is no handle")
	}
	if !slices.Contains([]State{Active, Paused, Stopped}, s.State) {
		return fmt.Errorf("state %q is unknown", s.State)
	}
	for _, m := range s.Mappings {
		if err := m.Validate(); err != nil {
			return err
		}
	}
	if s.SharedPort != nil {
		if err := s.SharedPort.Mapping().Validate(); err != nil {
			return err
		}
	}
	for _, rule := range s.Egress {
		if err := rule.Validate(); err != nil {
			return err
		}
	}
	return CheckVolumeMounts(s.Volumes)
}

// Marshal is the inverse of [ParseSnapshot].
func (s *Snapshot) Marshal() ([]byte, error) {
	// There may be thousands of rules, which encoding/json would take ten times as long over.
	rest := *s
	rest.Egress = nil
	data, err := json.Marshal(&rest)
	if err == nil && len(s.Egress) > 0 {
		data = append(bytes.TrimSuffix(data, []byte("}")), `,"egress":`...)
		data = append(firewall.AppendJSON(data, s.Egress), '}')
	}
	if err != nil || len(s.unknown) == 0 {
		return data, err
	}
	all := maps.Clone(s.unknown)
	if err := json.Unmarshal(data, &all); err != nil {
		return nil, err
	}
	return json.Marshal(all)
}

// Save records the features that a snapshot uses, then the snapshot.
func (d *Depot) Save(dir string, s *Snapshot) error {
	if err := d.Use(feature.Stored(s.Features())); err != nil {
		return err
	}
	data, err := s.Marshal()
	if err == nil {
		err = d.writeRecord(filepath.Join(dir, snapshotFile), data, s.Allocation.sync())
	}
	if err != nil {
		return fmt.Errorf("save the container's snapshot: %w", err)
	}
	return nil
}

// KeepDamaged gives a snapshot that cannot be read a second name, under which
// it outlasts the next Save.
func KeepDamaged(dir string) error {
	path := filepath.Join(dir, snapshotFile)
	_ = os.Remove(path + ".damaged") // if this fails, so does the link
	return os.Link(path, path+".damaged")
}
