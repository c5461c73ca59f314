package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/app/handles"
	"github.com/warden/warden/proto"
)

// The labels that this package adds to those of package dea.
const revisionLabel, generationLabel = "app.revision", "app.generation"

// A Survey is what there is of an app.
type Survey struct {
	// Instances are in order of name and index.
	Instances []*dea.Instance
	// Lost are the containers that cannot be asked, as when their host is down.
	Lost []Lost
}

// A Lost is a container whose handle is that of an instance.
type Lost struct {
	Handle string
	Index  int
	Err    error
}

// ParseHandle returns the app and the index that a handle stands for.
func ParseHandle(handle string) (name string, index int, ok bool) { return handles.Parse(handle) }

// surveyor notes the containers that an agent cannot ask.
type surveyor struct {
	Hosts
	name   string
	survey *Survey
	err    error
}

func (*surveyor) Create(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error) {
	return nil, errors.ErrUnsupported
}

func (s *surveyor) BulkInfo(ctx context.Context, request *proto.BulkInfoRequest) (entries []*proto.BulkInfoResponse_Entry, _ error) {
	entries, s.err = s.Hosts.BulkInfo(ctx, request)
	for _, entry := range entries {
		if entry.GetInfo() == nil {
			s.note(entry.GetHandle(), client.EntryError(entry))
		}
	}
	return entries, s.err
}

func (s *surveyor) Locate(ctx context.Context, handle string) (*client.Client, string, error) {
	server, address, err := s.Hosts.Locate(ctx, handle)
	if err != nil {
		s.note(handle, err)
	}
	return server, address, err
}

func (s *surveyor) note(handle string, err error) {
	if name, index, ok := handles.Parse(handle); ok && (s.name == "" || s.name == name) && !errors.Is(err, client.ErrUnknownHandle) {
		s.survey.Lost = append(s.survey.Lost, Lost{handle, index, err})
	}
}

// Survey looks at the containers of an app, or of all apps for "".
func (m *Manager) Survey(ctx context.Context, name string) (survey Survey, err error) {
	hosts := &surveyor{Hosts: m.Hosts, name: name, survey: &survey}
	survey.Instances, _ = dea.New(hosts, dea.Options{}).Instances(ctx, name) // hosts has noted the errors.
	return survey, hosts.err
}

// Err returns an error for each lost container, joined.
func (s Survey) Err() error {
	var all []error
	for _, lost := range s.Lost {
		all = append(all, fmt.Errorf("%s: %w", lost.Handle, lost.Err))
	}
	return errors.Join(all...)
}

func (s Survey) handles() (all []string) {
	for _, i := range s.Instances {
		all = append(all, i.Handle)
	}
	return all
}

// find returns nil if no instance has the handle.
func (s Survey) find(handle string) *dea.Instance {
	if at := slices.IndexFunc(s.Instances, func(i *dea.Instance) bool { return i.Handle == handle }); at >= 0 {
		return s.Instances[at]
	}
	return nil
}

func (s Survey) has(handle string) bool {
	return s.find(handle) != nil || slices.ContainsFunc(s.Lost, func(l Lost) bool { return l.Handle == handle })
}

// freeHandle returns the handle for a new instance.
func (s Survey) freeHandle(name string, index, generation int) string {
	for s.has(handles.Of(name, index, generation)) {
		generation++
	}
	return handles.Of(name, index, generation)
}

// at returns the instances with an index, the one that is most worth keeping first.
func (s Survey) at(index int, record *Record) []*dea.Instance {
	found := slices.DeleteFunc(slices.Clone(s.Instances), func(i *dea.Instance) bool { return i.Index != index })
	worth := func(i *dea.Instance) (rank int) {
		port := i.Info.GetSharedPort()
		for _, good := range []bool{!Unfinished(i), i.State == dea.Running, port == nil || port.GetOpen(), RevisionOf(i) == record.Current.Number} {
			if rank *= 2; good {
				rank++
			}
		}
		return rank
	}
	slices.SortStableFunc(found, func(a, b *dea.Instance) int {
		return cmp.Or(cmp.Compare(worth(b), worth(a)), cmp.Compare(number(b, generationLabel), number(a, generationLabel)), b.Created.Compare(a.Created))
	})
	return found
}

// Unfinished reports whether an instance's start or stop is under way, or was cut short.
func Unfinished(i *dea.Instance) bool { return i.State == dea.Starting || i.State == dea.Stopping }

// Surplus returns the instances that the app is better off without: those past its
// count, and those whose index has a better one that runs.
func (r *Record) Surplus(survey Survey) (surplus []*dea.Instance) {
	for n, i := range survey.Instances {
		if i.Index >= r.Instances {
			surplus = append(surplus, i)
		} else if n == 0 || survey.Instances[n-1].Index != i.Index {
			if rivals := survey.at(i.Index, r); rivals[0].State == dea.Running {
				surplus = append(surplus, rivals[1:]...)
			}
		}
	}
	return surplus
}

// HasVolume reports whether a surveyed instance mounts a volume.
func HasVolume(i *dea.Instance) bool { return len(i.Info.GetVolumes()) > 0 }

// RevisionOf returns the number of the revision that a surveyed instance runs, or 0.
func RevisionOf(i *dea.Instance) int { return number(i, revisionLabel) }

func number(i *dea.Instance, key string) int {
	for _, label := range i.Info.GetLabels() {
		if label.GetKey() == key {
			n, _ := strconv.Atoi(label.GetValue())
			return n
		}
	}
	return 0
}
