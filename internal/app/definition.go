package app

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

const (
	// DefaultDrain is how long an instance's connections have to finish.
	DefaultDrain = 10 * time.Second
	maxDrain     = time.Hour
)

// A Definition is all that it takes to start an instance. [dea.App] and
// [dea.Service] document most of its fields.
type Definition struct {
	Rootfs string `json:"rootfs,omitempty"`
	// Droplet is nil for an image that runs its own command.
	Droplet *Droplet `json:"droplet,omitempty"`
	Command string   `json:"command,omitempty"`
	Args    []string `json:"args,omitempty"`
	Env     []string `json:"env,omitempty"`

	BeforeStart string `json:"before_start,omitempty"`
	AfterStart  string `json:"after_start,omitempty"`
	BeforeStop  string `json:"before_stop,omitempty"`

	// Memory and Disk are in bytes, and 0 for no limit.
	Memory  uint64   `json:"memory,omitempty"`
	Disk    uint64   `json:"disk,omitempty"`
	Allow   []string `json:"allow,omitempty"`
	Groups  []string `json:"groups,omitempty"`
	Volumes []Volume `json:"volumes,omitempty"`
	// Internet opens the public addresses, beside those in Allow.
	Internet bool `json:"internet,omitempty"`

	Port          uint16        `json:"port,omitempty"`
	ContainerPort uint16        `json:"container_port,omitempty"`
	HealthPath    string        `json:"health_path,omitempty"`
	CheckTimeout  time.Duration `json:"check_timeout_ns,omitempty"`
	NoHealthCheck bool          `json:"no_health_check,omitempty"`

	Restart     proto.MainProcess_Restart `json:"restart,omitempty"`
	MaxRestarts uint32                    `json:"max_restarts,omitempty"`
	Timeout     time.Duration             `json:"timeout_ns,omitempty"`
	Drain       time.Duration             `json:"drain_ns,omitempty"`
}

// A Volume has no Name if it goes with its container.
type Volume struct {
	Name     string `json:"name,omitempty"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Restarts reports whether the app has a restart policy.
func (d Definition) Restarts() bool { return d.Restart != proto.MainProcess_NO }

// check refuses what package dea would not.
func (d Definition) check() error {
	switch {
	case d.Droplet == nil && !feature.IsImage(d.Rootfs):
		return fault.Invalid.Errorf("an app needs a droplet or an image")
	case d.Drain < 0 || d.Drain > maxDrain:
		return fault.Invalid.Errorf("the drain time is %v, want %v at most", d.Drain, maxDrain)
	}
	return nil
}

// validate refuses a definition before anything is done for it.
func (d Definition) validate(name string, source Source) error {
	app := d.instance(name, 0)
	if d.Droplet != nil {
		app.Droplet = "stored"
	}
	if source.Location == "" && source.Checksum != "" {
		return fault.Invalid.Errorf("a checksum needs a droplet")
	}
	return cmp.Or(d.check(), app.Validate())
}

func (d Definition) clone() Definition {
	return d.mapTexts(func(text string) string { return text })
}

// mapTexts returns a deep copy in which the fields that can hold any bytes are converted.
func (d Definition) mapTexts(convert func(string) string) Definition {
	d.Args, d.Env, d.Allow = cloneOrNil(d.Args), cloneOrNil(d.Env), cloneOrNil(d.Allow)
	d.Groups, d.Volumes = cloneOrNil(d.Groups), cloneOrNil(d.Volumes)
	if d.Droplet != nil {
		d.Droplet = &Droplet{d.Droplet.Digest, cloneOrNil(d.Droplet.Hosts)}
	}
	texts := []*string{&d.Rootfs, &d.Command, &d.BeforeStart, &d.AfterStart, &d.BeforeStop}
	for _, list := range [][]string{d.Args, d.Env} {
		for i := range list {
			texts = append(texts, &list[i])
		}
	}
	for i := range d.Volumes {
		texts = append(texts, &d.Volumes[i].Path)
	}
	for _, text := range texts {
		*text = convert(*text)
	}
	return d
}

func cloneOrNil[T any](list []T) []T { return append([]T(nil), list...) }

// equal leaves out where the droplet is kept.
func (d Definition) equal(other Definition) bool {
	both := []Definition{d.clone(), other.clone()}
	for _, one := range both {
		if one.Droplet != nil {
			one.Droplet.Hosts = nil
		}
	}
	return reflect.DeepEqual(both[0], both[1])
}

// instance returns one instance of the app, without its droplet.
func (d Definition) instance(name string, index int) dea.App {
	app := dea.App{
		Name: name, Index: index, Rootfs: d.Rootfs, Command: d.Command, Env: slices.Clone(d.Env), Groups: d.Groups,
		BeforeStart: d.BeforeStart, AfterStart: d.AfterStart, BeforeStop: d.BeforeStop,
		Limits: &proto.Limits{}, HealthTimeout: d.Timeout, NoHealthCheck: d.NoHealthCheck,
	}
	if d.Memory > 0 {
		app.Limits.MemoryBytes = &d.Memory
	}
	if d.Disk > 0 {
		app.Limits.DiskBytes = &d.Disk
	}
	if d.Internet {
		app.Egress = append(app.Egress, &proto.NetOutRequest{Internet: new(true)})
	}
	for _, network := range d.Allow {
		app.Egress = append(app.Egress, &proto.NetOutRequest{Network: &network, Protocol: proto.NetOutRequest_ALL.Enum()})
	}
	for _, v := range d.Volumes {
		mount := &proto.VolumeMount{Path: &v.Path, ReadOnly: &v.ReadOnly}
		if v.Name != "" {
			mount.Name = &v.Name
		}
		app.Volumes = append(app.Volumes, mount)
	}
	// An app that needs no supervision stays a plain job, which any server can run.
	if d.Droplet == nil || d.Restarts() || d.Port != 0 || d.ContainerPort != 0 || d.HealthPath != "" || len(d.Args) > 0 {
		app.Service = &dea.Service{
			Restart: d.Restart, MaxRestarts: d.MaxRestarts, HealthPath: d.HealthPath, Port: d.Port, ContainerPort: d.ContainerPort, Args: d.Args,
			CheckTimeout: d.CheckTimeout,
		}
	}
	return app
}
