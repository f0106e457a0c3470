package apiclient

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/audit/sink"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// AuditEvents returns a page of the audit log.
func (c *Client) AuditEvents(ctx context.Context, query url.Values) (control.AuditPage, error) {
	return call[control.AuditPage](ctx, c, http.MethodGet, admin.Prefix+"/audit/events?"+query.Encode(), nil)
}

// AuditCheckpoint returns one that covers every record so far.
func (c *Client) AuditCheckpoint(ctx context.Context) (audit.Checkpoint, error) {
	return call[audit.Checkpoint](ctx, c, http.MethodGet, admin.Prefix+"/audit/checkpoint", nil)
}

// AuditSinks says how far each sink has got.
func (c *Client) AuditSinks(ctx context.Context) ([]sink.Status, error) {
	return call[[]sink.Status](ctx, c, http.MethodGet, admin.Prefix+"/audit/sinks", nil)
}

// VerifyAudit has the server check its log.
func (c *Client) VerifyAudit(ctx context.Context, trust audit.Trust) (audit.Verdict, error) {
	return call[audit.Verdict](ctx, c, http.MethodPost, admin.Prefix+"/audit/verify", trust)
}

// ExportAudit returns a sandbox's record with its proofs, which the caller closes. The team may be empty for the key's own.
func (c *Client) ExportAudit(ctx context.Context, team, id string) (io.ReadCloser, error) {
	return c.download(ctx, admin.Prefix+"/sandboxes/"+url.PathEscape(id)+"/audit?team="+url.QueryEscape(team), c.keyed())
}
