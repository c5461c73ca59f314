package gateway

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// The labels of a sandbox. All values but the customer's name are JSON.
const (
	customerLabel = "sandbox.customer"
	settingsLabel = "sandbox.settings"
	envLabel      = "sandbox.env"
	metadataLabel = "sandbox.metadata"
	egressLabel   = "sandbox.egress"
	// These two are followed by the id of a job.
	commandLabel = "sandbox.command."
	watcherLabel = "sandbox.watcher."

	// maxLabel is the server's limit on a value.
	maxLabel = 16 << 10
)

const idLength = 20

// newID returns an id that fits in a host name and cannot be guessed, since the
// name of a public port is all that guards it.
func newID() string { return strings.ToLower(rand.Text()[:idLength]) }

// settings are what never changes about a sandbox.
type settings struct {
	// Handle tells a sandbox from a clone that an operator has made of it.
	Handle      string    `json:"handle"`
	Template    string    `json:"template"`
	Started     time.Time `json:"started"`
	AccessToken string    `json:"access_token"`
	// TrafficToken is empty if the ports are public.
	TrafficToken string              `json:"traffic_token,omitzero"`
	OnTimeout    proto.Expiry_Action `json:"on_timeout,omitzero"`
	// AutoResume is the timeout after a request has woken the sandbox. At 0 none does.
	AutoResume time.Duration `json:"auto_resume,omitzero"`
	HostMask   string        `json:"host_mask,omitzero"`
	HTTPSPorts []uint16      `json:"https_ports,omitempty"`
}

// A sandbox is a container as it was when a request looked it up.
type sandbox struct {
	id, customer string
	settings
	env, metadata map[string]string
	egress        egress

	host *client.Client
	info *proto.InfoResponse
}

func (s *sandbox) running() bool { return s.info.GetState() == "active" }

// end returns when the timeout passes. A paused sandbox has none.
func (s *sandbox) end() (time.Time, bool) {
	expiry := s.info.GetDetails().GetExpiry()
	return time.UnixMilli(expiry.GetTimeMs()), expiry != nil
}

// expired covers the moment that the server takes to destroy a container.
func (s *sandbox) expired() bool {
	end, mortal := s.end()
	return mortal && s.OnTimeout == proto.Expiry_DESTROY && !end.After(time.Now())
}

func (s *sandbox) expiryAfter(timeout time.Duration) *proto.Expiry {
	return &proto.Expiry{TimeMs: new(time.Now().Add(timeout).UnixMilli()), Action: new(s.OnTimeout)}
}

func label(key, value string) *proto.Label { return &proto.Label{Key: &key, Value: &value} }

func labelValue(labels []*proto.Label, key string) string {
	for _, l := range labels {
		if l.GetKey() == key {
			return l.GetValue()
		}
	}
	return ""
}

// jsonLabel fails only for the size, and then names the part of the request that is to blame.
func jsonLabel[T any](key, what string, value T) (*proto.Label, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	if text.Len() > maxLabel {
		return nil, fault.Invalid.Errorf("%s: %d bytes as JSON are over the limit of %d", what, text.Len(), maxLabel)
	}
	return label(key, strings.TrimSpace(text.String())), nil
}

func readLabel[T any](labels []*proto.Label, key string, value *T) error {
	if err := json.Unmarshal([]byte(labelValue(labels, key)), value); err != nil {
		return fmt.Errorf("label %s: %w", key, err)
	}
	return nil
}

func (s *sandbox) labels() ([]*proto.Label, error) {
	fixed, fixedErr := jsonLabel(settingsLabel, "network", s.settings)
	env, envErr := jsonLabel(envLabel, "envVars", s.env)
	metadata, metadataErr := jsonLabel(metadataLabel, "metadata", s.metadata)
	rules, rulesErr := jsonLabel(egressLabel, "network", s.egress)
	return []*proto.Label{label(customerLabel, s.customer), fixed, env, metadata, rules}, errors.Join(fixedErr, envErr, metadataErr, rulesErr)
}

func (s *sandbox) setLabel(ctx context.Context, l *proto.Label) error {
	_, err := s.host.SetLabels(ctx, &proto.SetLabelsRequest{Handle: &s.id, Labels: []*proto.Label{l}})
	return err
}

func (s *sandbox) removeLabel(ctx context.Context, key string) error {
	_, err := s.host.SetLabels(ctx, &proto.SetLabelsRequest{Handle: &s.id, Remove: []string{key}})
	return err
}

// parseSandbox reads an entry of a BulkInfo. The result has no host yet.
func parseSandbox(entry *proto.BulkInfoResponse_Entry) (*sandbox, error) {
	if err := client.EntryError(entry); err != nil {
		return nil, err
	}
	labels := entry.GetInfo().GetLabels()
	s := &sandbox{id: entry.GetHandle(), customer: labelValue(labels, customerLabel), info: entry.GetInfo()}
	err := errors.Join(readLabel(labels, settingsLabel, &s.settings), readLabel(labels, envLabel, &s.env),
		readLabel(labels, metadataLabel, &s.metadata), readLabel(labels, egressLabel, &s.egress))
	switch {
	case err != nil:
		return nil, fmt.Errorf("sandbox %s: %w", s.id, err)
	case s.AccessToken == "", s.expired(), s.id != s.Handle:
		return nil, errNoSandbox
	}
	return s, nil
}

// load asks the server about a sandbox.
func (e *indexEntry) load(ctx context.Context) (*sandbox, error) {
	response, err := ask[*proto.BulkInfoResponse](ctx, e.host, &proto.BulkInfoRequest{Handles: []string{e.id}})
	if err != nil {
		return nil, err
	}
	if len(response.GetContainers()) != 1 {
		return nil, errNoSandbox
	}
	s, err := parseSandbox(response.GetContainers()[0])
	if err != nil {
		return nil, err
	}
	if s.host = e.host; s.AccessToken != e.accessToken {
		return nil, errNoSandbox // Another container has taken the handle.
	}
	return s, nil
}
