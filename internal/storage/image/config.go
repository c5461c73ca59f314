package image

import (
	"maps"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Config is what an image says about how to run it. The values are as the image
// gives them, unchecked.
type Config struct {
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	// User is USER or USER:GROUP, by name or number.
	User       string   `json:"user,omitempty"`
	Env        []string `json:"env,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
	// StopSignal is a signal's name or number.
	StopSignal  string       `json:"stop_signal,omitempty"`
	Healthcheck *Healthcheck `json:"healthcheck,omitempty"`
	// Volumes holds paths, sorted.
	Volumes []string `json:"volumes,omitempty"`
	// ExposedPorts holds PORT or PORT/PROTOCOL, sorted as text.
	ExposedPorts []string `json:"exposed_ports,omitempty"`
}

// Healthcheck is an image's HEALTHCHECK. A zero value stands for the default.
type Healthcheck struct {
	// Test is ["NONE"], ["CMD", ARG...] or ["CMD-SHELL", SCRIPT].
	Test          []string      `json:"Test,omitempty"`
	Interval      time.Duration `json:"Interval,omitempty"`
	Timeout       time.Duration `json:"Timeout,omitempty"`
	StartPeriod   time.Duration `json:"StartPeriod,omitempty"`
	StartInterval time.Duration `json:"StartInterval,omitempty"`
	Retries       int           `json:"Retries,omitempty"`
}

// configFile is the part of an image's configuration that is read and written. The
// library's own type drops a health check's StartInterval.
type configFile struct {
	v1.Platform
	RootFS v1.RootFS `json:"rootfs"`
	Config struct {
		Entrypoint, Cmd, Env         []string            `json:",omitempty"`
		User, WorkingDir, StopSignal string              `json:",omitempty"`
		Healthcheck                  *Healthcheck        `json:",omitempty"`
		Volumes, ExposedPorts        map[string]struct{} `json:",omitempty"`
	} `json:"config"`
}

func (f *configFile) config() *Config {
	c := f.Config
	return &Config{
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, User: c.User, Env: c.Env, WorkingDir: c.WorkingDir,
		StopSignal: c.StopSignal, Healthcheck: c.Healthcheck,
		Volumes: slices.Sorted(maps.Keys(c.Volumes)), ExposedPorts: slices.Sorted(maps.Keys(c.ExposedPorts)),
	}
}
