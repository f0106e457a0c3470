package e2b

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Snapshot is one that sandboxes can be created from. The fields after Names are Caisson's own.
type Snapshot struct {
	SnapshotID string    `json:"snapshotID"`
	Names      []string  `json:"names"`
	SandboxID  string    `json:"sandboxID"`
	TemplateID string    `json:"templateID"`
	CreatedAt  time.Time `json:"createdAt"`
}

func snapshotOf(record store.Snapshot) Snapshot {
	shown := Snapshot{record.ID, []string{}, record.Sandbox, record.Template, record.CreatedAt.UTC().Truncate(time.Millisecond)}
	if record.Name != "" {
		shown.Names = []string{record.Name}
	}
	return shown
}

func (d door) createSnapshot(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	made, err := d.Control.CreateSnapshot(r.Context(), by, r.PathValue("id"), body.Name, isFalse(body.Memory))
	return snapshotOf(made), err
}

func (d door) listSnapshots(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	query := r.URL.Query()
	limit, err := parseLimit(query)
	if err != nil {
		return nil, err
	}
	records, err := d.Control.Snapshots(r.Context(), by, query.Get("sandboxID"), query.Get("name"))
	positionOf := func(s store.Snapshot) string { return fmt.Sprintf("%015d-%s", s.CreatedAt.UnixMilli(), s.ID) }
	if after := query.Get("nextToken"); after != "" {
		records = slices.DeleteFunc(records, func(s store.Snapshot) bool { return positionOf(s) >= after })
	}
	if len(records) > limit {
		records = records[:limit]
		w.Header().Set(NextTokenHeader, positionOf(records[limit-1]))
	}
	page := make([]Snapshot, len(records))
	for i, record := range records {
		page[i] = snapshotOf(record)
	}
	return page, err
}

func (d door) deleteSnapshotOrTemplate(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	if found, err := d.Control.DeleteSnapshot(r.Context(), by, r.PathValue("id")); found || err != nil {
		return nil, err
	}
	return nil, d.Control.DeleteTemplate(r.Context(), by, r.PathValue("id"))
}
