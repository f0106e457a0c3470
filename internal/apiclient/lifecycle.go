package apiclient

import (
	"context"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// Create returns a new sandbox.
func (c *Client) Create(ctx context.Context, request e2b.CreateRequest) (*Sandbox, error) {
	created, err := call[e2b.Sandbox](ctx, c, http.MethodPost, "/v2/sandboxes", request)
	return &Sandbox{created, c}, err
}

// Open returns a running sandbox, and leaves its deadline as it is.
func (c *Client) Open(ctx context.Context, id string) (*Sandbox, error) {
	found, err := call[e2b.Sandbox](ctx, c, http.MethodGet, "/sandboxes/"+url.PathEscape(id), nil)
	return &Sandbox{found, c}, err
}

// List returns the running sandboxes, oldest first.
func (c *Client) List(ctx context.Context) ([]e2b.Sandbox, error) {
	return call[[]e2b.Sandbox](ctx, c, http.MethodGet, "/sandboxes?order=asc", nil)
}

// Kill ends a sandbox.
func (c *Client) Kill(ctx context.Context, id string) error {
	return c.remove(ctx, "/sandboxes/"+url.PathEscape(id))
}

// Describe returns what a sandbox was given, and how it ended.
func (c *Client) Describe(ctx context.Context, id string) (admin.Sandbox, error) {
	return call[admin.Sandbox](ctx, c, http.MethodGet, admin.Prefix+"/sandboxes/"+url.PathEscape(id), nil)
}

// Usage returns what a sandbox costs the host.
func (c *Client) Usage(ctx context.Context, id string) (node.Usage, error) {
	return call[node.Usage](ctx, c, http.MethodGet, admin.Prefix+"/sandboxes/"+url.PathEscape(id)+"/usage", nil)
}

// Report returns what a sandbox has done.
func (c *Client) Report(ctx context.Context, id string) (report.Report, error) {
	return call[report.Report](ctx, c, http.MethodGet, admin.Prefix+"/sandboxes/"+url.PathEscape(id)+"/report", nil)
}
