package admin

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

const defaultTimeline = 500

func (d door) registerOverview(mux *http.ServeMux) {
	mux.Handle("GET "+Prefix+"/sandboxes", d.Keyed(http.StatusOK, d.overview))
	mux.Handle("GET "+Prefix+"/sandboxes/{id}/timeline", d.Keyed(http.StatusOK, d.timeline))
	mux.Handle("GET "+Prefix+"/sandboxes/{id}/output", d.Keyed(http.StatusOK, d.recentOutput))
	mux.Handle("GET "+Prefix+"/pools", d.Keyed(http.StatusOK, func(_ http.ResponseWriter, _ *http.Request, by control.Principal) (any, error) {
		return d.Control.Pools(by)
	}))
}

type sampledSandbox struct {
	Sandbox
	Samples []sample `json:"samples"`
}

type sample struct {
	Unix   int64   `json:"unix"`
	CPUs   float64 `json:"cpus"`
	Memory int64   `json:"memoryBytes"`
}

func (d door) overview(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	state := r.URL.Query().Get("state")
	if state != "" && state != "live" && state != "ended" {
		return nil, fault.New(fault.Invalid, "the state %.64q is neither live nor ended", state)
	}
	found, err := d.Observer.Overview(r.Context(), by, control.OverviewQuery{Ended: state == "ended", Search: r.URL.Query().Get("search")})
	shown := make([]sampledSandbox, len(found.Sandboxes))
	for i, one := range found.Sandboxes {
		shown[i] = sampledSandbox{shownSandbox(one.Sandbox, one.Glance), make([]sample, len(one.Samples))}
		for j, s := range one.Samples {
			shown[i].Samples[j] = sample{s.Unix, s.CPUs, s.Memory}
		}
	}
	return map[string]any{"sandboxes": shown, "matching": found.Matching, "running": found.Running, "paused": found.Paused}, err
}

// wholeNumbers reads a query that has only such parameters.
func wholeNumbers(r *http.Request, names ...string) (map[string]int64, error) {
	numbers := map[string]int64{}
	for name, values := range r.URL.Query() {
		number, err := strconv.ParseInt(values[0], 10, 64)
		if !slices.Contains(names, name) || err != nil || len(values) > 1 {
			return nil, fault.New(fault.Invalid, "%.64q cannot be %.64q: the parameters are whole numbers, each given once: %s", name, values[0], strings.Join(names, ", "))
		}
		numbers[name] = number
	}
	return numbers, nil
}

func (d door) timeline(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	numbers, err := wholeNumbers(r, "from", "limit")
	if err != nil {
		return nil, err
	}
	query := control.TimelineQuery{Limit: defaultTimeline}
	if limit, given := numbers["limit"]; given {
		query.Limit = int(limit)
	}
	if from, given := numbers["from"]; given {
		query.From = &from
	}
	return d.Observer.Timeline(r.Context(), by, r.PathValue("id"), query)
}

func (d door) recentOutput(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	numbers, err := wholeNumbers(r, "after")
	if err != nil {
		return nil, err
	}
	w.Header().Set("Cache-Control", "no-store")
	return d.Observer.RecentOutput(r.Context(), by, r.PathValue("id"), numbers["after"])
}
