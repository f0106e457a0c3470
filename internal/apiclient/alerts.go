package apiclient

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// Alerts returns a page of them.
func (c *Client) Alerts(ctx context.Context, query control.AlertQuery) (control.AlertPage, error) {
	values := url.Values{"sandbox": {query.Sandbox}, "principal": {query.Principal}, "kind": {string(query.Kind)}, "limit": {strconv.Itoa(query.Limit)}}
	maps.DeleteFunc(values, func(_ string, value []string) bool { return value[0] == "" })
	if !query.Since.IsZero() {
		values.Set("since", query.Since.UTC().Format(time.RFC3339Nano))
	}
	if query.From != nil {
		values.Set("from", strconv.FormatInt(*query.From, 10))
	}
	return call[control.AlertPage](ctx, c, http.MethodGet, admin.Prefix+"/alerts?"+values.Encode(), nil)
}

// Release lets a sandbox that an alert has paused be resumed.
func (c *Client) Release(ctx context.Context, id string) error {
	return c.remove(ctx, admin.Prefix+"/alerts/holds/"+url.PathEscape(id))
}

// Baselines returns what is usual for each key.
func (c *Client) Baselines(ctx context.Context) ([]control.Baseline, error) {
	return call[[]control.Baseline](ctx, c, http.MethodGet, admin.Prefix+"/alerts/baselines", nil)
}

// Relearn starts a key's baseline again.
func (c *Client) Relearn(ctx context.Context, name string) error {
	return c.remove(ctx, admin.Prefix+"/alerts/baselines/"+url.PathEscape(name))
}
