package e2b

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

func TestPagesHoldEachMatchOnceWhileSandboxesEnd(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b"})
	rapid.Check(t, func(t *rapid.T) {
		var records []store.Sandbox
		at := time.UnixMilli(999_999_999_995) // about to gain a digit
		for i := range rapid.IntRange(0, 30).Draw(t, "count") {
			at = at.Add(time.Duration(rapid.IntRange(0, 2).Draw(t, "gap")) * time.Millisecond)
			records = append(records, store.Sandbox{
				ID: fmt.Sprintf("s%02d", i), StartedAt: at, State: store.Running,
				Template: names.Draw(t, "template"), Metadata: map[string]string{"job": names.Draw(t, "job")},
			})
		}
		limit := rapid.IntRange(1, 5).Draw(t, "limit")
		values := url.Values{"limit": {strconv.Itoa(limit)}, "order": {rapid.SampledFrom([]string{"", "asc", "desc"}).Draw(t, "order")}}
		matching := slices.Clone(records)
		for _, filter := range []struct {
			name, value string
			drops       func(store.Sandbox) bool
		}{
			{"template", "a", func(r store.Sandbox) bool { return r.Template != "a" }},
			{"metadata", "job=b", func(r store.Sandbox) bool { return r.Metadata["job"] != "b" }},
			{"startedAfter", "2001-09-09T01:46:40Z", func(r store.Sandbox) bool { return r.StartedAt.Unix() < 1e9 }},
			{"state", "paused,running", func(store.Sandbox) bool { return false }},
		} {
			if rapid.Bool().Draw(t, filter.name) {
				values.Set(filter.name, filter.value)
				matching = slices.DeleteFunc(matching, filter.drops)
			}
		}
		if values.Get("order") != "asc" {
			slices.Reverse(matching)
		}

		for {
			q, err := parseListQuery(values)
			must(t, err)
			page, next := q.page(slices.Clone(records))
			want := matching[:min(limit, len(matching))]
			matching = matching[len(want):]
			if !slices.EqualFunc(page, want, func(a, b store.Sandbox) bool { return a.ID == b.ID }) || (next == "") != (len(matching) == 0) {
				t.Fatalf("got %v and the token %q, want %v with %d to come", page, next, want, len(matching))
			}
			if next == "" {
				return
			}
			values.Set("nextToken", next)
			if rapid.Bool().Draw(t, "the token's sandbox ends") {
				records = slices.DeleteFunc(records, func(r store.Sandbox) bool { return r.ID == page[len(page)-1].ID })
			}
		}
	})
}

func TestAMetadataFilterSurvivesTheSDKsEncodings(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("%25+ &=;"))))
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.MapOf(text, text).Draw(t, "metadata")
		pairs := url.Values{}
		for name, value := range want {
			pairs.Set(url.PathEscape(name), url.PathEscape(value))
		}
		q, err := parseListQuery(url.Values{"metadata": {pairs.Encode()}})
		if err != nil || !maps.Equal(q.metadata, want) {
			t.Fatalf("got %q, %v", q.metadata, err)
		}
	})
}

func TestListQueries(t *testing.T) {
	record := store.Sandbox{State: store.Running, Metadata: map[string]string{"done": "100%"}}
	for query, want := range map[string]bool{
		"": true, "state=paused": false, "state=paused&state=running": true, "limit=5000": true,
		"metadata=done%3D100%2525": true, "metadata=absent%3D": false,
	} {
		values, _ := url.ParseQuery(query)
		if q, err := parseListQuery(values); err != nil || q.matches(record) != want || q.limit != maxPage {
			t.Errorf("%q gave %+v, %v", query, q, err)
		}
	}
	for _, query := range []string{
		"limit=0", "limit=-1", "limit=ten", "order=up", "state=ended", "startedAfter=yesterday", "nextToken=1-a", "metadata=%25zz",
	} {
		values, _ := url.ParseQuery(query)
		name, _, _ := strings.Cut(query, "=")
		if _, err := parseListQuery(values); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), name) {
			t.Errorf("%q gave %v, want a fault that names %s", query, err, name)
		}
	}
}
