package admin

import (
	"net/http"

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

func (d door) timeline(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	query := control.TimelineQuery{Limit: defaultTimeline}
	if err := readQuery(r, []parameter{{"from", &query.From}, {"limit", &query.Limit}}); err != nil {
		return nil, err
	}
	return d.Observer.Timeline(r.Context(), by, r.PathValue("id"), query)
}

func (d door) recentOutput(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var after int64
	if err := readQuery(r, []parameter{{"after", &after}}); err != nil {
		return nil, err
	}
	w.Header().Set("Cache-Control", "no-store")
	return d.Observer.RecentOutput(r.Context(), by, r.PathValue("id"), after)
}
