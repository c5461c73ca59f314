package ctl

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/proto"
)

// appFlags are the flags that "app start" and "app update" share.
type appFlags struct {
	*pflag.FlagSet
	// edits has, by a flag's name, what it does to a definition.
	edits map[string]func(*app.Definition) error

	instances          int
	checksum, cacheDir string
}

func (s *session) bindAppFlags(flags *pflag.FlagSet) *appFlags {
	flags.SortFlags = false
	f := &appFlags{FlagSet: flags, edits: map[string]func(*app.Definition) error{}}
	f.bindProgram(s)
	flags.IntVarP(&f.instances, "instances", "i", 1, "run `N` copies")
	f.bindService()
	f.bindResources()
	flags.StringVar(&f.checksum, "checksum", "", "the archive's SHA-256 or SHA-1, in `HEX`")
	flags.StringVar(&f.cacheDir, "cache-dir", "", "keep downloaded droplets in `DIR` for later starts")
	f.text("before-start", "", "`SCRIPT` to run before the app starts", func(d *app.Definition) *string { return &d.BeforeStart })
	f.text("after-start", "", "`SCRIPT` to run once it is healthy", func(d *app.Definition) *string { return &d.AfterStart })
	f.text("before-stop", "", "`SCRIPT` to run before it is stopped", func(d *app.Definition) *string { return &d.BeforeStop })
	return f
}

// copies makes a flag set a field to its value.
func copies[T any](f *appFlags, name string, value *T, field func(*app.Definition) *T) {
	f.edits[name] = func(d *app.Definition) error { *field(d) = *value; return nil }
}

func (f *appFlags) text(name, letter, usage string, field func(*app.Definition) *string) {
	copies(f, name, f.StringP(name, letter, "", usage), field)
}

func (f *appFlags) duration(name, initial, usage string, least time.Duration, field func(*app.Definition) *time.Duration) {
	text, bound := f.String(name, initial, usage), ""
	if least > 0 {
		bound = " above 0"
	}
	f.edits[name] = func(d *app.Definition) (err error) {
		if *field(d), err = parseDuration(*text); err != nil || *field(d) < least {
			return fmt.Errorf("--%s is %q, want seconds%s, or a duration such as 90s or 5m", name, *text, bound)
		}
		return nil
	}
}

// list makes a repeatable flag that acts once for each value.
func (f *appFlags) list(name, letter, usage string, each func(*app.Definition, string) error) {
	values := f.StringArrayP(name, letter, nil, usage+"; repeatable")
	f.edits[name] = func(d *app.Definition) (err error) {
		for _, value := range *values {
			err = errors.Join(err, each(d, value))
		}
		return err
	}
}

func (f *appFlags) bindProgram(s *session) {
	image := f.String("image", "", "run this `IMAGE`, such as nginx:1.27; short for --rootfs docker://IMAGE")
	rootfs := f.String("rootfs", "", "`ROOTFS` to run on: a directory on the server, or an image")
	setRootfs := func(d *app.Definition) error {
		switch d.Rootfs = *rootfs; {
		case f.Changed("image") && f.Changed("rootfs"):
			return errors.New("want --image or --rootfs, not both")
		case f.Changed("image"):
			d.Rootfs = qualified(*image)
		}
		return s.anchorPaths(&proto.CreateRequest{Rootfs: &d.Rootfs})
	}
	f.edits["image"], f.edits["rootfs"] = setRootfs, setRootfs

	command := f.StringP("command", "c", "", "shell `COMMAND` that starts the app")
	f.edits["command"] = func(d *app.Definition) error { d.Command, d.Args = *command, nil; return nil }
	f.list("env", "e", "set `KEY=VALUE`, or pass on your own KEY", func(d *app.Definition, variable string) error {
		if value, ours := os.LookupEnv(variable); ours {
			variable += "=" + value
		}
		d.Env = replacing(d.Env, variable, variableName)
		return nil
	})
}

func (f *appFlags) bindService() {
	copies(f, "port", f.Uint16P("port", "p", 0, "host `PORT` that the healthy instances share"), func(d *app.Definition) *uint16 { return &d.Port })
	copies(f, "container-port", f.Uint16("container-port", 0, "`PORT` that the app listens on, if not $PORT or the image's"),
		func(d *app.Definition) *uint16 { return &d.ContainerPort })

	healthPath := f.String("health-path", "", "`PATH` that must answer a GET with a 2xx")
	noCheck := f.Bool("no-health-check", false, "do not wait for the app to listen")
	setHealth := func(d *app.Definition) error {
		if d.NoHealthCheck = *noCheck; *noCheck || f.Changed("health-path") {
			d.HealthPath = *healthPath
		}
		return nil
	}
	f.edits["health-path"], f.edits["no-health-check"] = setHealth, setHealth

	f.duration("health-timeout", "1s", "`DURATION` that one health check may take", time.Millisecond,
		func(d *app.Definition) *time.Duration { return &d.CheckTimeout })

	restart := restartFlag{&proto.LaunchRequest{}}
	f.Var(restart, "restart", "no, on-failure[:COUNT] or always; the last two also outlast a reboot")
	f.edits["restart"] = func(d *app.Definition) error {
		d.Restart, d.MaxRestarts = restart.request.GetRestart(), restart.request.GetMaxRestarts()
		return nil
	}
	f.duration("timeout", "60s", "`DURATION` that the app has to become healthy", 1, func(d *app.Definition) *time.Duration { return &d.Timeout })
	f.duration("drain", app.DefaultDrain.String(), "`DURATION` that open connections have before an instance is stopped", 0,
		func(d *app.Definition) *time.Duration { return &d.Drain })
}

func (f *appFlags) bindResources() {
	memory, disk := new(uint64(256<<20)), new(uint64(1<<30))
	f.VarP(sizeFlag(memory), "memory", "m", "memory limit of each instance; 0 for none")
	f.Var(sizeFlag(disk), "disk", "disk limit of each instance; 0 for none")
	copies(f, "memory", memory, func(d *app.Definition) *uint64 { return &d.Memory })
	copies(f, "disk", disk, func(d *app.Definition) *uint64 { return &d.Disk })

	copies(f, "internet", f.Bool("internet", false, flagHelp["internet"]), func(d *app.Definition) *bool { return &d.Internet })
	f.list("allow", "", "let the app reach `NETWORK`, such as 10.0.0.0/8", func(d *app.Definition, network string) error {
		d.Allow = replacing(d.Allow, network, itself)
		return nil
	})
	f.list("group", "", "join the group `NAME`, in which the app's name resolves to its instances", func(d *app.Definition, group string) error {
		d.Groups = replacing(d.Groups, group, itself)
		return nil
	})
	f.list("mount", "", "mount a volume, made if need be: `NAME:PATH[:ro]`", func(d *app.Definition, text string) error {
		mount, err := parseVolumeMount(text)
		if err != nil {
			return fmt.Errorf("--mount is %q: %w", text, err)
		}
		d.Volumes = replacing(d.Volumes, app.Volume{Name: mount.GetName(), Path: mount.GetPath(), ReadOnly: mount.GetReadOnly()}, volumePath)
		return nil
	})
}

// bindRemovals adds the flags by which an update takes things away.
func (f *appFlags) bindRemovals() {
	f.list("remove-env", "", "unset the variable `KEY`", func(d *app.Definition, key string) error {
		d.Env = without(d.Env, key, variableName)
		return nil
	})
	f.list("remove-allow", "", "undo --allow `NETWORK`", func(d *app.Definition, network string) error {
		d.Allow = without(d.Allow, network, itself)
		return nil
	})
	f.list("remove-group", "", "leave the group `NAME`", func(d *app.Definition, group string) error {
		d.Groups = without(d.Groups, group, itself)
		return nil
	})
	f.list("remove-mount", "", "unmount the volume at `PATH`", func(d *app.Definition, target string) error {
		d.Volumes = without(d.Volumes, path.Clean(target), volumePath)
		return nil
	})
}

// apply edits a definition by the flags that were given and, with defaults, by the others too.
func (f *appFlags) apply(d *app.Definition, arguments []string, defaults bool) (err error) {
	f.VisitAll(func(flag *pflag.Flag) {
		if edit := f.edits[flag.Name]; edit != nil && err == nil && (flag.Changed || defaults) {
			err = edit(d)
		}
	})
	if len(arguments) > 0 {
		if d.Args = arguments; !f.Changed("command") {
			d.Command = ""
		}
	}
	return err
}

// split returns a command's own arguments, and those after "--", which are the image's.
func (f *appFlags) split(arguments []string) (own, images []string) {
	if dash := f.ArgsLenAtDash(); dash >= 0 {
		return arguments[:dash], arguments[dash:]
	}
	return arguments, nil
}

func itself(text string) string      { return text }
func volumePath(v app.Volume) string { return path.Clean(v.Path) }

func variableName(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

// replacing puts an element in the place of the one with its key, or else at the end.
func replacing[T any](list []T, element T, keyOf func(T) string) []T {
	if at := slices.IndexFunc(list, func(other T) bool { return keyOf(other) == keyOf(element) }); at >= 0 {
		list[at] = element
		return list
	}
	return append(list, element)
}

func without[T any](list []T, key string, keyOf func(T) string) []T {
	return slices.DeleteFunc(list, func(element T) bool { return keyOf(element) == key })
}
