package machine

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/rootfs"
)

// Mounted is what a snapshot must hold, beside the bind mounts, for a later
// boot to repeat a [Machine.Mount].
type Mounted struct {
	Volumes []depot.VolumeMount
	// User is empty for vcap, or if no bind mount needs one.
	User string
}

// Mount attaches bind mounts, and the volumes of the spec that the machine was
// acquired with, for the container that will have the given handle. The machine
// must have run no job. ctx bounds the filling of new volumes.
func (m *Machine) Mount(ctx context.Context, handle string, spec Spec, binds []sandbox.Mount) (Mounted, error) {
	done := Mounted{Volumes: m.volumesOf(spec, binds)}
	if len(done.Volumes) == 0 && !slices.ContainsFunc(binds, showsOwner) {
		return done, m.run.Load().sandbox.Bind(binds)
	}
	root, err := m.run.Load().sandbox.Root()
	if err != nil {
		return done, err
	}
	defer func() { _ = root.Close() }()
	user, err := m.lookupUser(root, m.userOf(spec))
	if err != nil {
		return done, err
	}
	volumes, err := m.useVolumes(ctx, handle, done.Volumes, root, user)
	if err != nil {
		return done, err
	}
	if slices.ContainsFunc(binds, showsOwner) {
		done.User = m.userOf(spec)
	}
	return done, m.run.Load().sandbox.Bind(append(volumes, ownedBy(user, binds)...))
}

// mountAgain is Mount for a later boot.
func (m *Machine) mountAgain(s *depot.Snapshot, binds []sandbox.Mount) error {
	root, err := m.run.Load().sandbox.Root()
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	user, err := m.lookupUser(root, string(s.MountUser))
	if err != nil {
		return err
	}
	volumes, err := m.reuseVolumes(s)
	if err != nil {
		return err
	}
	return m.run.Load().sandbox.Bind(append(volumes, ownedBy(user, binds)...))
}

func showsOwner(m sandbox.Mount) bool { return m.Owners == sandbox.SourceOwner }

func ownedBy(user idmap.User, binds []sandbox.Mount) []sandbox.Mount {
	binds = slices.Clone(binds)
	for i := range binds {
		binds[i].User = user
	}
	return binds
}

func (m *Machine) userOf(spec Spec) string {
	if spec.ImageDefaults {
		return cmp.Or(spec.User, m.Image().User, "root")
	}
	return spec.User
}

func (m *Machine) lookupUser(root *os.File, user string) (idmap.User, error) {
	if user == "" {
		return m.allocation.IDs.Vcap(), nil
	}
	accounts, err := rootfs.ReadAccounts(root)
	if err != nil {
		return idmap.User{}, err
	}
	return accounts.Lookup(user)
}

// SetIDOf returns what a container's machine may do with setuid and setgid bits.
func SetIDOf(s *depot.Snapshot) sandbox.SetID {
	return sandbox.SetID{Honour: s.AllowSetuid, ForbidBits: s.WritesAsHostUser()}
}
