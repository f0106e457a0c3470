package apiclient

import (
	"context"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// ReloadPolicy has the server read its policy file again.
func (c *Client) ReloadPolicy(ctx context.Context) (control.Reloaded, error) {
	return call[control.Reloaded](ctx, c, http.MethodPost, admin.Prefix+"/policy/reload", nil)
}

// StartDrain has the server refuse new work, and pause what still runs after the timeout.
func (c *Client) StartDrain(ctx context.Context, timeout time.Duration) (control.Drain, error) {
	return call[control.Drain](ctx, c, http.MethodPut, admin.Prefix+"/drain", admin.DrainRequest{Timeout: timeout.Seconds()})
}

// DrainStatus says how far a drain has come.
func (c *Client) DrainStatus(ctx context.Context) (control.Drain, error) {
	return call[control.Drain](ctx, c, http.MethodGet, admin.Prefix+"/drain", nil)
}

// EndDrain undoes a drain.
func (c *Client) EndDrain(ctx context.Context) (control.Drain, error) {
	return call[control.Drain](ctx, c, http.MethodDelete, admin.Prefix+"/drain", nil)
}

// Workers lists a cluster's.
func (c *Client) Workers(ctx context.Context) ([]control.WorkerStatus, error) {
	return call[[]control.WorkerStatus](ctx, c, http.MethodGet, admin.Prefix+"/cluster/workers", nil)
}

// WebhookKey returns what a cluster signs its webhooks with.
func (c *Client) WebhookKey(ctx context.Context) (admin.WebhookKey, error) {
	return call[admin.WebhookKey](ctx, c, http.MethodGet, admin.Prefix+"/cluster/webhook-key", nil)
}

// Status returns the server's load, and whose key this is.
func (c *Client) Status(ctx context.Context) (admin.Status, error) {
	return call[admin.Status](ctx, c, http.MethodGet, admin.Prefix+"/status", nil)
}
