package feature

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// Unsupported returns the refusal for features that cannot be used, and why not.
// Clients without error codes recognise it by its first two words.
func Unsupported(missing compat.Features, reason string) error {
	return fault.Unsupported.Of(fault.Feature).Errorf("unsupported feature %s: %s", missing, reason)
}

func where(keep func(declaration) bool) compat.Features {
	features := compat.Features{}
	for _, d := range table {
		if keep(d) {
			features[d.id] = d.name
		}
	}
	return features
}

// All returns the features of this build.
func All() compat.Features { return where(func(declaration) bool { return true }) }

// Of returns the given features with their names.
func Of(ids ...compat.ID) compat.Features {
	return where(func(d declaration) bool { return slices.Contains(ids, d.id) })
}

// Legacy returns what a peer that negotiates nothing is taken to speak.
func Legacy() compat.Features { return Of(Base) }

// InInit returns the features that a container's warden-init takes part in.
func InInit() compat.Features { return where(func(d declaration) bool { return d.inInit }) }

// Without returns the features of a build that lacks the named ones.
func Without(names []string) (compat.Features, error) {
	var optional []string
	for _, d := range table {
		if d.id != Base {
			optional = append(optional, d.name)
		}
	}
	for _, name := range names {
		if !slices.Contains(optional, name) {
			return nil, fmt.Errorf("%q is not a feature that can be disabled; those are %s", name, strings.Join(optional, ", "))
		}
	}
	return where(func(d declaration) bool { return !slices.Contains(names, d.name) }), nil
}

// Stored sorts features into the depot's classes, leaving out those that
// store nothing.
func Stored(features compat.Features) compat.Set {
	in := func(c class) compat.Features {
		return where(func(d declaration) bool { return d.depot == c && features.Has(d.id) })
	}
	return compat.Set{Compat: in(ignorable), ROCompat: in(readOnly), Incompat: in(required)}
}

// IsImage reports whether a Create's rootfs names an image instead of a directory.
func IsImage(rootfs string) bool {
	return slices.ContainsFunc([]string{"docker://", "oci:", "docker-archive:", CommitScheme}, func(scheme string) bool {
		return strings.HasPrefix(rootfs, scheme)
	})
}

// CommitScheme begins the reference of an image that a Commit stored.
const CommitScheme = "local:"

// IsCommit reports whether a Create's rootfs names such an image.
func IsCommit(rootfs string) bool { return strings.HasPrefix(rootfs, CommitScheme) }

// OfRequest returns the features beyond the legacy set that every request of a
// type needs.
func OfRequest(t proto.Message_Type) compat.Features {
	return where(func(d declaration) bool { return slices.Contains(d.requests, t) })
}

// UsedBy returns the features beyond the legacy set that a request needs.
func UsedBy(request proto.Payload) compat.Features {
	t, _ := proto.TypeOf(request) // no feature claims the zero type
	fields := fieldsIn(request.ProtoReflect())
	create, _ := Creation(request)
	launch, _ := request.(*proto.LaunchRequest)
	return where(func(d declaration) bool {
		return slices.Contains(d.requests, t) ||
			slices.ContainsFunc(d.fields, func(name string) bool { return fields[name] }) ||
			d.id == Images && IsImage(create.GetRootfs()) ||
			d.id == Commits && IsCommit(create.GetRootfs()) ||
			launch != nil && launchNeeds(launch, d.id)
	})
}

// Creation reports whether a request makes a container, and returns what it says
// of that container, which may be nil.
func Creation(request proto.Payload) (*proto.CreateRequest, bool) {
	if launch, ok := request.(*proto.LaunchRequest); ok {
		return launch.GetCreate(), true
	}
	create, ok := request.(*proto.CreateRequest)
	return create, ok
}

// launchNeeds reports whether a Launch uses a feature that none of its fields names.
func launchNeeds(launch *proto.LaunchRequest, id compat.ID) bool {
	return id == Processes || id == Supervision || id == Logs || id == Keep && !launch.GetRemove()
}

// fieldsIn returns the fields set in m and the messages within it. An enum at
// its default, such as TCP, says nothing new and is left out.
func fieldsIn(m protoreflect.Message) map[string]bool {
	set := map[string]bool{}
	var visit func(protoreflect.Message)
	visit = func(m protoreflect.Message) {
		for field, value := range m.Range {
			switch {
			case field.Enum() != nil && value.Equal(field.Default()):
				continue
			case field.Message() != nil && field.IsList():
				for i := range value.List().Len() {
					visit(value.List().Get(i).Message())
				}
			case field.Message() != nil:
				visit(value.Message())
			}
			set[strings.TrimPrefix(string(field.FullName()), "warden.")] = true
		}
	}
	visit(m)
	return set
}
