package gateway

import (
	"cmp"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A filter selects sandboxes for a list.
type filter struct {
	states       []string
	metadata     url.Values
	template     string
	startedAfter time.Time
}

func parseFilter(query url.Values) (f filter, err error) {
	f.template = query.Get("template")
	f.states = strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	for _, state := range f.states {
		if state != "running" && state != "paused" {
			return f, fault.Invalid.Errorf("the state %.32q is neither running nor paused", state)
		}
	}
	if text := query.Get("startedAfter"); text != "" {
		if f.startedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			return f, fault.Invalid.Errorf("startedAfter %.64q is not a time", text)
		}
	}
	// The SDKs escape each key and value once more than a query needs.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	f.metadata = url.Values{}
	for key, values := range pairs {
		key, keyErr := url.PathUnescape(key)
		value, valueErr := url.PathUnescape(values[0])
		f.metadata.Set(key, value)
		err = cmp.Or(err, keyErr, valueErr)
	}
	if err != nil {
		return f, fault.Invalid.Errorf("the metadata of the query: %w", err)
	}
	return f, nil
}

func (f filter) matches(s *sandbox) bool {
	for key := range f.metadata {
		if value, has := s.metadata[key]; !has || value != f.metadata.Get(key) {
			return false
		}
	}
	return (len(f.states) == 0 || slices.Contains(f.states, s.state())) &&
		(f.template == "" || f.template == s.Template) && !s.Started.Before(f.startedAfter)
}

func (g *Gateway) list(c *call) error {
	f, err := parseFilter(c.r.URL.Query())
	if err != nil {
		return err
	}
	if c.r.URL.Path == "/sandboxes" {
		f.states = []string{"running"} // The first version of the call knows no others.
	}
	response, err := ask[*proto.BulkInfoResponse](c.ctx, g.Backend, &proto.BulkInfoRequest{Labels: []*proto.Label{label(customerLabel, c.customer.name)}})
	if err != nil {
		return err
	}
	var summaries []summaryBody
	for _, entry := range response.GetContainers() {
		s, err := parseSandbox(entry)
		// A fleet lists the containers of a lost host, whoever's they are.
		if e := g.index.get(entry.GetHandle()); err != nil && !errors.Is(err, errNoSandbox) && e != nil && e.customer == c.customer.name {
			return err
		}
		if err == nil && s.customer == c.customer.name && f.matches(s) {
			summaries = append(summaries, g.summary(s))
		}
	}
	return writePage(c, summaries, func(s summaryBody) string { return sortKey(s.StartedAt, s.SandboxID) })
}

// sortKey orders things by their age, as text.
func sortKey(created time.Time, id string) string {
	return created.UTC().Format("20060102150405.000000000") + id
}

const maxPage = 100

// writePage answers with the items that follow the query's token, newest first
// unless it says otherwise. A token is the last item's key, so pages neither
// repeat nor skip an item when others come and go.
func writePage[T any](c *call, items []T, key func(T) string) error {
	query := c.r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return fault.Invalid.Errorf("the limit %.32q is not a number from 1 to %d", query.Get("limit"), maxPage)
	}
	after, err := base64.RawURLEncoding.DecodeString(query.Get("nextToken"))
	if err != nil {
		return fault.Invalid.Errorf("nextToken is not one that this gateway gave")
	}
	direction := map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]
	if direction == 0 {
		return fault.Invalid.Errorf("the order %.32q is neither asc nor desc", query.Get("order"))
	}
	items = slices.DeleteFunc(items, func(item T) bool { return len(after) > 0 && direction*cmp.Compare(key(item), string(after)) <= 0 })
	slices.SortFunc(items, func(a, b T) int { return direction * cmp.Compare(key(a), key(b)) })
	if len(items) > limit {
		items = items[:limit]
		c.w.Header().Set("X-Next-Token", base64.RawURLEncoding.EncodeToString([]byte(key(items[limit-1]))))
	}
	writeJSON(c.w, http.StatusOK, append([]T{}, items...))
	return nil
}
