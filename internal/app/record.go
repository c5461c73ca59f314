package app

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
)

const (
	// MaxInstances bounds one app.
	MaxInstances = 4096
	maxRecord    = 1 << 20
	// recordFormat grows with each field that a client must not drop or overlook.
	recordFormat = 1
)

// A Record says what an app is meant to be. Its containers' labels say what it is.
type Record struct {
	Name      string   `json:"name"`
	Instances int      `json:"instances"`
	Current   Revision `json:"current"`
	// Previous is what a rollback returns to, if there has been an update.
	Previous *Revision `json:"previous,omitempty"`
	// Rollout is nil unless a command is under way, or was killed.
	Rollout *Rollout `json:"rollout,omitempty"`
	// Stopped means that the app is to be forgotten once its last instance has gone.
	Stopped bool `json:"stopped,omitempty"`
	// HasVolumes says that the instances mount a volume, which may be one that the image declares.
	HasVolumes bool `json:"has_volumes,omitempty"`
	// Generation counts the rollouts.
	Generation int `json:"generation"`

	// unlocked means that there is no store, so another start of the app may be under way.
	unlocked bool
}

// A Revision is a definition, numbered by the generation that brought it.
type Revision struct {
	Number int `json:"number"`
	Definition
}

// A Rollout replaces instances. It is recorded first, so that any client can finish it.
type Rollout struct {
	Kind Kind `json:"kind"`
	// Target becomes the current revision once all instances have it.
	Target Revision `json:"target"`
	// Index limits a restart to one instance.
	Index *int `json:"index,omitempty"`
}

// A Kind is the command that began a rollout.
type Kind string

// The kinds of rollout.
const (
	KindStart    Kind = "start"
	KindUpdate   Kind = "update"
	KindRollback Kind = "rollback"
	KindRestart  Kind = "restart"
)

// PinnedBy says why the app cannot move to another host, or is empty if it can.
func (r *Record) PinnedBy() string {
	switch {
	case len(r.Current.Volumes) > 0 || r.HasVolumes:
		return "has a volume"
	case len(r.Current.Groups) > 0:
		return "is in a group"
	case feature.IsCommit(r.Current.Rootfs):
		return "runs a committed image"
	}
	return ""
}

func (r *Record) pending(kind Kind) bool { return r.Rollout != nil && r.Rollout.Kind == kind }

func (r *Record) revisions() []*Revision {
	all := []*Revision{&r.Current}
	if r.Previous != nil {
		all = append(all, r.Previous)
	}
	if r.Rollout != nil {
		all = append(all, &r.Rollout.Target)
	}
	return all
}

// mapTexts is [Definition.mapTexts] for all the revisions of a copy.
func (r Record) mapTexts(convert func(string) string) *Record {
	if r.Previous != nil {
		r.Previous = new(*r.Previous)
	}
	if r.Rollout != nil {
		r.Rollout = new(*r.Rollout)
	}
	for _, revision := range r.revisions() {
		revision.Definition = revision.mapTexts(convert)
	}
	return &r
}

type storedRecord struct {
	Format int `json:"format"`
	Record
}

// Marshal returns the record as JSON. Texts have Go's escapes, since JSON holds only Unicode.
func (r *Record) Marshal() ([]byte, error) {
	data, err := json.Marshal(storedRecord{recordFormat, *r.mapTexts(func(text string) string {
		quoted := strconv.Quote(text)
		return quoted[1 : len(quoted)-1]
	})})
	if len(data) > maxRecord {
		return nil, fault.Invalid.Errorf("the app's definitions have %d bytes together, and the limit is %d", len(data), maxRecord)
	}
	return data, err
}

// ParseRecord is the inverse of [Record.Marshal].
func ParseRecord(data []byte) (_ *Record, err error) {
	var stored storedRecord
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("read the app's definition: %w", err)
	}
	if stored.Format != recordFormat {
		return nil, fault.Unsupported.New(fmt.Sprintf("the app's definition has format %d, and this release reads %d", stored.Format, recordFormat), "upgrade this program")
	}
	record := stored.mapTexts(func(escaped string) string {
		text, textErr := strconv.Unquote(`"` + escaped + `"`)
		if textErr != nil {
			err = textErr
		}
		return text
	})
	if err == nil {
		err = checkCount(record.Instances)
	}
	if err == nil {
		err = record.Current.check()
	}
	if err != nil {
		return nil, fmt.Errorf("read the app's definition: %w", err)
	}
	return record, nil
}

func checkCount(instances int) error {
	if instances < 0 || instances > MaxInstances {
		return fault.Invalid.Errorf("an app can have 0 to %d instances, not %d", MaxInstances, instances)
	}
	return nil
}
