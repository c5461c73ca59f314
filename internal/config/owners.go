package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os/user"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
)

// Owners says what the clients of the restricted socket may have.
type Owners struct {
	Socket     string
	SocketMode fs.FileMode
	// Images are the patterns of the images that all owners may use.
	Images   []string
	Internet bool
	// Limits are the memory, disk, CPU and pids of a container that names none.
	Limits quota.Amounts
	Quota  quota.Amounts
	// Users has the quotas that differ from Quota.
	Users map[owner.Owner]quota.Amounts
}

// QuotaOf returns what one owner may have.
func (o *Owners) QuotaOf(who owner.Owner) quota.Amounts {
	if own, listed := o.Users[who]; listed {
		return own
	}
	return o.Quota
}

func defaultOwners() Owners {
	return Owners{
		SocketMode: 0o666, Internet: true,
		Limits: quota.Amounts{quota.Memory: 512 << 20, quota.Disk: 2 << 30, quota.Pids: 1024},
		Quota: quota.Amounts{
			quota.Containers: 16, quota.Memory: 8 << 30, quota.Disk: 64 << 30, quota.CPU: quota.Unlimited, quota.Pids: 16384,
			quota.Ports: 64, quota.Volumes: 32, quota.Images: 32, quota.Connections: 256,
		},
	}
}

func (d *draft) addOwnerKeys(keys map[string]setter) {
	o := &d.owners
	keys["server.restricted_socket"] = socketPath().into(&o.Socket)
	keys["server.restricted_socket_permissions"] = permissions().into(&o.SocketMode)
	keys["owners.images"] = rootfs().listInto(&o.Images)
	keys["owners.internet"] = boolean().into(&o.Internet)
	keys["owners.users"] = func(node *yaml.Node) error { d.users = node; return nil }
	for _, r := range []quota.Resource{quota.Memory, quota.Disk, quota.CPU, quota.Pids} {
		keys["owners.limits."+r.String()] = amount(r).into(&o.Limits[r])
	}
	addQuotaKeys(keys, "owners.quota.", &o.Quota)
}

func addQuotaKeys(keys map[string]setter, prefix string, amounts *quota.Amounts) {
	for r := range quota.Resource(len(amounts)) {
		keys[prefix+r.String()] = amount(r).into(&amounts[r])
	}
}

func amount(r quota.Resource) kind[uint64] {
	switch r {
	case quota.Memory, quota.Disk:
		bytes := size(1<<20, 1<<60)
		return kind[uint64]{bytes.want, func(text string) (uint64, bool) {
			n, ok := bytes.parse(text)
			return uint64(n), ok
		}}
	case quota.CPU:
		return kind[uint64]{"a number of cores from 0.01, such as 1.5", func(text string) (uint64, bool) {
			cores, err := strconv.ParseFloat(text, 64)
			return uint64(math.Round(cores * 1000)), err == nil && cores >= 0.01 && cores <= 1<<20
		}}
	}
	return number[uint64](0, math.MaxUint32)
}

func (r *reader) completeOwners() {
	o := &r.draft.owners
	o.Users = map[owner.Owner]quota.Amounts{}
	if users := r.draft.users; users != nil && users.Kind != yaml.MappingNode {
		r.failKey("owners.users", wrong(users, `lines of the form "user: {memory: 32G}"`))
	} else if users != nil {
		for _, e := range r.flatten(users) {
			r.readUserQuota(e)
		}
	}
	switch server := r.draft.Server; {
	case o.Socket == "":
		return
	case o.Socket == server.Socket:
		r.failKey("server.restricted_socket", errors.New("this is the path of server.unix_domain_path; the two sockets need different ones"))
	case !server.DiskQuota:
		r.failKey("server.restricted_socket", errors.New("its quotas need server.quota.disk_quota_enabled"))
	}
	r.draft.Owners = o
}

// readUserQuota comes after the rest of the file, whose quota fills in what a user's leaves out.
func (r *reader) readUserQuota(e entry) {
	prefix, amounts := "owners.users."+e.name+".", r.draft.owners.Quota
	addQuotaKeys(r.keys, prefix, &amounts)
	r.section(prefix, e.value)
	id := e.name
	if strings.Trim(id, "0123456789") != "" {
		found, _ := user.Lookup(e.name)
		id = cmp.Or(found, &user.User{}).Uid
	}
	uid, err := strconv.ParseUint(id, 10, 32)
	if err != nil {
		// A user who has been removed must not keep the server from starting.
		r.warn(e.line, fmt.Sprintf("owners.users: %.80q is ignored, because the host has no such user", e.name))
		return
	}
	r.draft.owners.Users[owner.ForUID(uint32(uid))] = amounts
}
