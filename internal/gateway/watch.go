package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/gateway/envd"
	"github.com/warden/warden/internal/job/inittool"
)

var eventTypes = map[inittool.ChangeKind]envd.EventType{
	inittool.Created: envd.EventType_EVENT_TYPE_CREATE, inittool.Written: envd.EventType_EVENT_TYPE_WRITE,
	inittool.Removed: envd.EventType_EVENT_TYPE_REMOVE, inittool.Renamed: envd.EventType_EVENT_TYPE_RENAME,
	inittool.ModeChanged: envd.EventType_EVENT_TYPE_CHMOD,
}

func changeToWire(change *inittool.Change, withEntry bool) *envd.FileEvent {
	event := &envd.FileEvent{Name: text(change.Name), Type: eventTypes[change.Kind]}
	if withEntry && change.Entry != nil {
		event.Entry = entryToWire(change.Entry)
	}
	return event
}

func watchArguments(request *envd.WatchRequest) []string {
	return []string{inittool.Watch, request.GetPath(), strconv.FormatBool(request.GetRecursive())}
}

func (g *Gateway) watchDir(ctx context.Context, v *visit, request *envd.WatchRequest, to *stream[envd.WatchUpdate]) error {
	t, err := g.startTool(ctx, v.sandbox, v.user, watchArguments(request)...)
	if err != nil {
		return err
	}
	defer t.close()
	if _, err := first[*inittool.Watching](t); err != nil {
		return err
	}
	err = to.begin(
		&envd.WatchUpdate{Kind: &envd.WatchUpdate_Start{Start: &envd.Empty{}}},
		&envd.WatchUpdate{Kind: &envd.WatchUpdate_Keepalive{Keepalive: &envd.Empty{}}})
	for err == nil {
		var change *inittool.Change
		if change, err = first[*inittool.Change](t); err == nil {
			err = to.send(&envd.WatchUpdate{Kind: &envd.WatchUpdate_Filesystem{Filesystem: changeToWire(change, request.GetIncludeEntry())}})
		}
	}
	return cmp.Or(v.endedBy(ctx), err)
}

// A watcher is a watch that its client polls. The server holds its events, and
// its label says how many have been read. Its id is its job's.
type watcher struct {
	job uint32

	Offset    uint64 `json:"offset"`
	WithEntry bool   `json:"with_entry,omitzero"`
}

func (v *visit) saveWatcher(ctx context.Context, w watcher) error {
	record, err := jsonLabel(jobLabel(watcherLabel, w.job), "the watcher", w)
	if err != nil {
		return err
	}
	return v.setLabel(ctx, record)
}

func (s *sandbox) findWatcher(id string) (watcher, error) {
	job, err := strconv.ParseUint(id, 10, 32)
	w := watcher{job: uint32(job)}
	if err != nil || !slices.Contains(s.labelledJobs(watcherLabel), w.job) {
		return w, fault.NotFound.Errorf("there is no watcher %.32q", id)
	}
	return w, readLabel(s.info.GetLabels(), jobLabel(watcherLabel, w.job), &w)
}

// errEnough ends an Attach that has brought what its caller wants.
var errEnough = errors.New("enough output")

func (g *Gateway) createWatcher(ctx context.Context, v *visit, request *envd.WatchRequest) (*envd.Watcher, error) {
	if err := v.roomForJob(); err != nil {
		return nil, err
	}
	job, err := g.execTool(v.sandbox, v.user, watchArguments(request)...)
	if err != nil {
		return nil, err
	}
	var output bytes.Buffer
	ready := inittool.Append(nil, &inittool.Watching{})
	_, err = v.attach(ctx, job, &client.Output{Keep: true, Stdout: writerFunc(func(data []byte) error {
		if output.Write(data); bytes.HasPrefix(output.Bytes(), ready) || output.Len() > maxToolOutput {
			return errEnough
		}
		return nil
	})})
	if err == nil || errors.Is(err, errEnough) {
		_, err = first[*inittool.Watching](&output)
	}
	if err == nil {
		err = v.saveWatcher(g.lifetime, watcher{job, uint64(len(ready)), request.GetIncludeEntry()})
	}
	if err != nil {
		go g.abandon(v.sandbox, job)
		return nil, err
	}
	return &envd.Watcher{WatcherId: jobLabel("", job)}, nil
}

// maxPoll is less than what the server keeps of output that it has sent, so the
// part of a record that a poll cuts off is there for the next.
const maxPoll = 512 << 10

func (g *Gateway) pollWatcher(ctx context.Context, v *visit, request *envd.Watcher) (*envd.FileEvents, error) {
	v.entry.polling.Lock()
	defer v.entry.polling.Unlock()
	s, err := v.entry.load(ctx)
	if err != nil {
		return nil, err
	}
	w, err := s.findWatcher(request.GetWatcherId())
	if err != nil {
		return nil, err
	}
	var output bytes.Buffer
	exit, err := s.attach(ctx, w.job, &client.Output{Keep: true, NoWait: true, StdoutOffset: w.Offset, Stdout: writerFunc(func(data []byte) error {
		if output.Len() > maxPoll {
			return errEnough
		}
		output.Write(data)
		return nil
	})})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, err
	}
	response, start, size := &envd.FileEvents{}, w.Offset, output.Len()
	for {
		change, err := next[*inittool.Change](&output)
		switch ranOut := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); {
		case err == nil:
			response.Events = append(response.Events, changeToWire(change, w.WithEntry))
			w.Offset = start + uint64(size-output.Len())
		case len(response.Events) > 0: // A failure is left for the next poll.
			return response, v.saveWatcher(ctx, w)
		case !ranOut:
			return nil, err
		case exit != nil:
			return nil, fault.WrongState.Errorf("the watcher was killed")
		default:
			return response, nil
		}
	}
}

func (g *Gateway) removeWatcher(ctx context.Context, v *visit, request *envd.Watcher) (*envd.Empty, error) {
	v.entry.polling.Lock()
	defer v.entry.polling.Unlock()
	w, err := v.findWatcher(request.GetWatcherId())
	if err == nil {
		err = v.removeLabel(ctx, jobLabel(watcherLabel, w.job))
	}
	if err != nil {
		return nil, err
	}
	go g.abandon(v.sandbox, w.job)
	return &envd.Empty{}, nil
}
