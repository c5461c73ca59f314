package main

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/gateway"
	"github.com/warden/warden/proto"
)

type flags struct {
	socket, tlsDir       string
	fleet                []string
	listen, domain, keys string
	tlsCert, tlsKey      string

	templates               []string
	memory, disk, maxUpload size
	cpus                    float64
	pids                    uint64
	internet                bool
	maxTimeout              time.Duration
	quota                   gateway.Quota
}

func (f *flags) bind(set *pflag.FlagSet) {
	set.SortFlags = false
	set.StringVar(&f.keys, "keys", "", "read the customers from this `FILE`")
	set.StringVar(&f.socket, "socket", "/run/warden-restricted.sock", "the `PATH` of the server's socket")
	set.StringSliceVar(&f.fleet, "fleet", nil, "use the fleet whose etcd is at these `URLS`")
	set.StringVar(&f.tlsDir, "tls-dir", "/etc/warden/tls", "the `DIRECTORY` of the fleet's client certificate")
	set.StringVar(&f.listen, "listen", "127.0.0.1:3000", "listen on this `ADDRESS`")
	set.StringVar(&f.domain, "domain", "", "name ports PORT-ID.`DOMAIN` (default localhost, with the port of --listen)")
	set.StringVar(&f.tlsCert, "tls-cert", "", "serve HTTPS with the certificates in this `FILE`")
	set.StringVar(&f.tlsKey, "tls-key", "", "the `FILE` of their key")
	set.StringArrayVar(&f.templates, "template", nil, "offer the template `NAME=IMAGE`; repeatable")

	f.memory, f.disk, f.maxUpload = 512*units.MiB, 2*units.GiB, units.GiB
	set.Var(&f.memory, "memory", "the memory of a sandbox")
	set.Var(&f.disk, "disk", "what a sandbox may write")
	set.Float64Var(&f.cpus, "cpus", float64(min(2, runtime.NumCPU())), "the `CORES` that a sandbox may use")
	set.Uint64Var(&f.pids, "pids", 1024, "the `NUMBER` of processes and threads in a sandbox")
	set.BoolVar(&f.internet, "internet", true, "let sandboxes reach public addresses; --internet=false shuts them in")
	set.DurationVar(&f.maxTimeout, "max-timeout", 24*time.Hour, "the longest timeout of a sandbox")
	set.Var(&f.maxUpload, "max-upload", "the largest upload")

	set.IntVar(&f.quota.Sandboxes, "sandboxes", 16, "the `NUMBER` of sandboxes that a customer may have")
	set.IntVar(&f.quota.Snapshots, "snapshots", 20, "the `NUMBER` of snapshots that a customer may have")
	set.IntVar(&f.quota.Rate, "rate", 200, "the `NUMBER` of requests that a customer may send each second")
	set.IntVar(&f.quota.Concurrency, "concurrency", 256, "the `NUMBER` of open requests and background commands that a customer may have")
}

// options checks the flags, and returns all of the gateway's options that they decide alone.
func (f *flags) options() (gateway.Options, error) {
	o := gateway.Options{
		Domain: f.domain, Templates: map[string]string{}, Internet: f.internet, MaxTimeout: f.maxTimeout, MaxUpload: int64(f.maxUpload),
		Limits: &proto.Limits{MemoryBytes: new(uint64(f.memory)), DiskBytes: new(uint64(f.disk)), CpuCores: &f.cpus, Pids: &f.pids},
	}
	if f.keys == "" {
		return o, fault.New("there is no --keys FILE", `make one with: echo "me e2b_$(openssl rand -hex 20)" >keys.txt`)
	}
	positive := map[string]bool{
		"cpus": f.cpus > 0, "pids": f.pids > 0, "max-timeout": f.maxTimeout > 0, "sandboxes": f.quota.Sandboxes > 0,
		"snapshots": f.quota.Snapshots >= 0, "rate": f.quota.Rate > 0, "concurrency": f.quota.Concurrency > 0,
	}
	for _, name := range slices.Sorted(maps.Keys(positive)) {
		if !positive[name] {
			return o, fmt.Errorf("--%s must be above 0", name)
		}
	}
	if strings.ContainsAny(f.domain, "/* ") {
		return o, fmt.Errorf("--domain %q is not NAME or NAME:PORT", f.domain)
	}
	for _, text := range f.templates {
		name, image, _ := strings.Cut(text, "=")
		if image == "" || o.Templates[name] != "" {
			return o, fmt.Errorf("--template %q: want NAME=IMAGE, and each name once", text)
		}
		if !feature.IsImage(image) && !strings.HasPrefix(image, "/") {
			image = "docker://" + image
		}
		o.Templates[name] = image
	}
	return o, nil
}

// A size is a flag of bytes, such as 512M.
type size int64

func (s *size) Type() string   { return "SIZE" }
func (s *size) String() string { return units.BytesSize(float64(*s)) }

func (s *size) Set(text string) error {
	bytes, err := units.RAMInBytes(text)
	if err != nil || bytes <= 0 {
		return errors.New("want a size above 0, such as 512M or 2G")
	}
	*s = size(bytes)
	return nil
}
