package apiclient

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
)

func teamPath(name string) string { return admin.Prefix + "/teams/" + url.PathEscape(name) }

// Teams lists those that the key may see.
func (c *Client) Teams(ctx context.Context) ([]control.Team, error) {
	return call[[]control.Team](ctx, c, http.MethodGet, admin.Prefix+"/teams", nil)
}

// Team returns one.
func (c *Client) Team(ctx context.Context, name string) (control.Team, error) {
	return call[control.Team](ctx, c, http.MethodGet, teamPath(name), nil)
}

// CreateTeam makes one.
func (c *Client) CreateTeam(ctx context.Context, request admin.TeamRequest) (control.Team, error) {
	return call[control.Team](ctx, c, http.MethodPost, admin.Prefix+"/teams", request)
}

// ChangeTeam changes its profiles or quotas.
func (c *Client) ChangeTeam(ctx context.Context, name string, settings control.TeamSettings) (control.Team, error) {
	return call[control.Team](ctx, c, http.MethodPatch, teamPath(name), settings)
}

// RemoveTeam ends one, and with force deletes what it has.
func (c *Client) RemoveTeam(ctx context.Context, name string, force bool) error {
	return c.remove(ctx, teamPath(name)+"?force="+strconv.FormatBool(force))
}

// TeamUsage returns what teams' sandboxes have used.
func (c *Client) TeamUsage(ctx context.Context, query control.UsageQuery) ([]control.TeamUsage, error) {
	values := url.Values{"team": {query.Team}, "per": {query.Per}, "principals": {strconv.FormatBool(query.Principals)}}
	for name, moment := range map[string]time.Time{"from": query.From, "to": query.To} {
		if !moment.IsZero() {
			values.Set(name, moment.UTC().Format(time.RFC3339))
		}
	}
	return call[[]control.TeamUsage](ctx, c, http.MethodGet, admin.Prefix+"/usage?"+values.Encode(), nil)
}

// Keys lists those of a team, or with none of the key's own.
func (c *Client) Keys(ctx context.Context, team string) ([]control.Key, error) {
	return call[[]control.Key](ctx, c, http.MethodGet, admin.Prefix+"/keys?team="+url.QueryEscape(team), nil)
}

// CreateKey makes a key.
func (c *Client) CreateKey(ctx context.Context, request admin.KeyRequest) (control.Key, error) {
	return call[control.Key](ctx, c, http.MethodPost, admin.Prefix+"/keys", request)
}

// RevokeKey ends a key.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	return c.remove(ctx, admin.Prefix+"/keys/"+url.PathEscape(id))
}
