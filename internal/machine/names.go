package machine

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/net/names"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/rootfs"
)

func (r *resources) newNames() *names.Service {
	return names.New(names.Options{
		Dir: r.depot.Private("resolvers"), Reserve: r.depot.Reserve, Cgroups: r.cgroups, Upstreams: r.config.Network.DNS, Log: r.log,
		Open: func(a names.Answer) error { return r.firewall.Open(a.ID, a.Name, a.Addresses, a.TTL) },
	})
}

// restoreNames gives the recovered containers this server's resolver, and
// completes a change of resolv.conf that a crash cut short.
func (r *resources) restoreNames(living []*Recovered) {
	plain, _, err := rootfs.ResolvConf(r.config.Network.DNS)
	if err != nil {
		r.log.Warn("failed to check the containers' resolv.conf", "error", err)
	}
	var views []*names.View
	for _, c := range living {
		m, s := c.Machine, c.Snapshot.Settings
		m.unnamed = c.Snapshot.State == depot.Stopped
		wanted, other := plain, m.withResolver(plain, s)
		if m.policy(s).UsesResolver() {
			wanted, other = other, wanted
			if m.InitAlive() && !m.unnamed {
				views = append(views, m.view(s, plain))
			}
		}
		if err == nil {
			m.warn("restore resolv.conf", m.setResolvConf(wanted, other))
		}
	}
	r.names.Start(views)
}

// applyNetwork changes the firewall and then what the container can resolve, or neither.
func (m *Machine) applyNetwork(ctx context.Context, old, next depot.Settings) error {
	if err := m.host.firewall.Set(ctx, m.policy(next)); err != nil {
		return err
	}
	err := m.applyNames(old, next)
	if err != nil {
		m.warn("restore the container's names", m.applyNames(next, old))
		m.warn("restore the container's rules", m.host.firewall.Set(ctx, m.policy(old)))
	}
	return err
}

func (m *Machine) applyNames(old, next depot.Settings) error {
	used, uses := m.policy(old).UsesResolver(), m.policy(next).UsesResolver()
	if !used && !uses || !m.InitAlive() {
		return nil
	}
	plain, _, err := rootfs.ResolvConf(m.host.config.Network.DNS)
	if err != nil {
		return err
	}
	if !uses {
		m.host.names.Remove(m.allocation.ID)
		// A container must not keep a rule by making the file impossible to write.
		m.warn("restore resolv.conf", m.setResolvConf(plain, nil))
		return nil
	}
	if err := m.setView(m.view(next, plain)); err != nil || used {
		return err
	}
	return m.setResolvConf(m.withResolver(plain, next), nil)
}

func (m *Machine) setView(v *names.View) error {
	m.naming.Lock()
	defer m.naming.Unlock()
	if m.unnamed {
		return nil
	}
	return m.host.names.Set(v)
}

// suspendNames takes a machine in which nothing runs out of the resolver, so that
// a name which several share leads only to those that can answer.
func (m *Machine) suspendNames() {
	m.naming.Lock()
	defer m.naming.Unlock()
	m.unnamed = true
	m.host.names.Remove(m.allocation.ID)
}

// ResumeNames lets a machine that was stopped or reset resolve and be resolved again.
func (m *Machine) ResumeNames(s depot.Settings) error {
	if err := m.use(); err != nil {
		return err
	}
	defer m.users.Done()
	m.naming.Lock()
	m.unnamed = false
	m.naming.Unlock()
	return m.applyNames(s, s)
}

// view takes the resolv.conf that the container would have without the resolver.
func (m *Machine) view(s depot.Settings, plain []byte) *names.View {
	v := &names.View{
		ID: m.allocation.ID, Device: m.link.Name(), Listen: netip.AddrPortFrom(m.link.HostIP(), firewall.ResolverPort),
		Address: m.link.ContainerIP(), Groups: s.Groups, Names: s.MemberNames,
		ResolvesAll: m.host.firewall.ResolvesAll(m.policy(s), rootfs.NameServers(plain)),
	}
	if len(s.Groups) > 0 {
		v.Names = append(slices.Clip(v.Names), v.ID) // It is the host name, which programs tell their peers.
	}
	for _, rule := range s.Egress {
		if rule.Host != "" {
			v.Hosts = append(v.Hosts, rule.Host)
		}
	}
	return v
}

func (m *Machine) withResolver(plain []byte, s depot.Settings) []byte {
	return rootfs.WithResolver(plain, m.link.HostIP(), len(s.Groups) > 0)
}

// setResolvConf replaces the container's file if that holds ifHolds, or if ifHolds is nil.
func (m *Machine) setResolvConf(conf, ifHolds []byte) error {
	s := m.sandbox()
	if s == nil {
		return nil
	}
	root, err := s.Root()
	if errors.Is(err, sandbox.ErrGone) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if ifHolds != nil && !rootfs.HasResolvConf(root, ifHolds) || rootfs.HasResolvConf(root, conf) {
		return nil
	}
	return rootfs.SetResolvConf(root, conf, int(m.allocation.IDs.Block))
}
