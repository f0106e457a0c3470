package e2b

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// NextTokenHeader carries the token of the next page.
const NextTokenHeader = "X-Next-Token"

const maxPage = 100

// listQuery is the filters and the paging of a list.
type listQuery struct {
	metadata     map[string]string
	states       []string
	template     string
	startedAfter time.Time
	ascending    bool
	limit        int
	// after is the position of the last sandbox of the page before.
	after string
}

// position orders sandboxes, and stays valid when the one that it names has ended.
func position(record store.Sandbox) string {
	return fmt.Sprintf("%015d-%s", record.StartedAt.UnixMilli(), record.ID)
}

func parseListQuery(values url.Values) (q listQuery, err error) {
	q = listQuery{template: values.Get("template"), after: values.Get("nextToken")}
	if q.metadata, err = parseMetadataFilter(values.Get("metadata")); err != nil {
		return q, fault.New(fault.Invalid, "the metadata filter must be percent-encoded key=value pairs")
	}
	for state := range strings.SplitSeq(strings.Join(values["state"], ","), ",") {
		if state != "" && state != "running" && state != "paused" {
			return q, fault.New(fault.Invalid, "the state %.64q is neither running nor paused", state)
		}
		if state != "" {
			q.states = append(q.states, state)
		}
	}
	if text := values.Get("startedAfter"); text != "" {
		if q.startedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			return q, fault.New(fault.Invalid, "startedAfter must be an RFC 3339 time")
		}
	}
	order := cmp.Or(values.Get("order"), "desc")
	if q.ascending = order == "asc"; !q.ascending && order != "desc" {
		return q, fault.New(fault.Invalid, "the order must be asc or desc")
	}
	if q.limit, err = parseLimit(values); err != nil {
		return q, err
	}
	if millis, _, ok := strings.Cut(q.after, "-"); q.after != "" && (!ok || len(millis) != 15) {
		return q, fault.New(fault.Invalid, "the nextToken is not one that this server gave")
	}
	return q, nil
}

func parseLimit(values url.Values) (int, error) {
	limit, err := strconv.Atoi(cmp.Or(values.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 {
		return 0, fault.New(fault.Invalid, "the limit must be a number from 1")
	}
	return min(limit, maxPage), nil
}

// parseMetadataFilter undoes the two encodings that are left after the query's own.
func parseMetadataFilter(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	filter := map[string]string{}
	// One who wrote the query by hand has not encoded a third time.
	unescape := func(s string) string {
		if plain, err := url.PathUnescape(s); err == nil {
			return plain
		}
		return s
	}
	for name, values := range pairs {
		filter[unescape(name)] = unescape(values[0])
	}
	return filter, err
}

func (q listQuery) matches(record store.Sandbox) bool {
	for name, wanted := range q.metadata {
		if value, ok := record.Metadata[name]; !ok || value != wanted {
			return false
		}
	}
	if order := strings.Compare(position(record), q.after); q.after != "" && (order == 0 || order > 0 != q.ascending) {
		return false
	}
	return (q.states == nil || slices.Contains(q.states, string(record.State))) &&
		(q.template == "" || q.template == record.Template) && !record.StartedAt.Before(q.startedAfter)
}

// listing has the store pass over most of what does not match.
func (q listQuery) listing() store.Listing {
	l := store.Listing{NewestFirst: !q.ascending, Template: q.template, StartedFrom: q.startedAfter, Metadata: q.metadata}
	if len(q.states) == 1 {
		l.State = store.State(q.states[0])
	}
	digits, id, _ := strings.Cut(q.after, "-")
	if millis, err := strconv.ParseUint(digits, 10, 63); err == nil {
		l.After = store.Position{StartedAt: time.UnixMilli(int64(millis)), ID: id}
	}
	return l
}

// page picks from records that are oldest first, and reuses their slice.
func (q listQuery) page(records []store.Sandbox) (page []store.Sandbox, nextToken string) {
	records = slices.DeleteFunc(records, func(record store.Sandbox) bool { return !q.matches(record) })
	if !q.ascending {
		slices.Reverse(records)
	}
	if len(records) > q.limit {
		return records[:q.limit], position(records[q.limit-1])
	}
	return records, ""
}

func (d door) list(paged bool) httpio.KeyedFunc {
	return func(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		q, err := parseListQuery(r.URL.Query())
		if err != nil {
			return nil, err
		}
		if !paged {
			q.limit, q.states = math.MaxInt32, []string{string(store.Running)}
		}
		records, err := d.Control.ListFirst(r.Context(), by, q.listing(), q.limit+1, q.matches) // one more shows that there is a next page
		records, nextToken := q.page(records)
		if nextToken != "" {
			w.Header().Set(NextTokenHeader, nextToken)
		}
		page := make([]Sandbox, len(records))
		for i, record := range records {
			page[i] = listed(record)
		}
		return page, err
	}
}
