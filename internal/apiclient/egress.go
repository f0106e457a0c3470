package apiclient

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// SetSecret stores an operator's secret.
func (c *Client) SetSecret(ctx context.Context, name string, request admin.SecretRequest) (control.SecretInfo, error) {
	return call[control.SecretInfo](ctx, c, http.MethodPut, admin.Prefix+"/secrets/"+url.PathEscape(name), request)
}

// Secrets describes all the secrets.
func (c *Client) Secrets(ctx context.Context) ([]control.SecretInfo, error) {
	all := []control.SecretInfo{}
	for after := ""; ; after = all[len(all)-1].Name {
		page, err := call[[]control.SecretInfo](ctx, c, http.MethodGet, "/secrets?nextToken="+url.QueryEscape(after), nil)
		if all = append(all, page...); err != nil || len(page) == 0 {
			return all, err
		}
	}
}

// DeleteSecret removes a secret.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return c.remove(ctx, "/secrets/"+url.PathEscape(name))
}

// Approvals returns what waits for a person.
func (c *Client) Approvals(ctx context.Context) ([]control.Approval, error) {
	return call[[]control.Approval](ctx, c, http.MethodGet, admin.Prefix+"/approvals", nil)
}

// ApprovalBody returns the body that would be sent, for the caller to close.
func (c *Client) ApprovalBody(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.download(ctx, admin.Prefix+"/approvals/"+url.PathEscape(id)+"/body", c.keyed())
}

// Answer settles an approval.
func (c *Client) Answer(ctx context.Context, id string, answer admin.Answer) error {
	return c.exchange(ctx, http.MethodPost, admin.Prefix+"/approvals/"+url.PathEscape(id), c.keyed(), answer, nil)
}

// Attempts returns what a sandbox asked of the network.
func (c *Client) Attempts(ctx context.Context, id string) (control.Attempts, error) {
	return call[control.Attempts](ctx, c, http.MethodGet, admin.Prefix+"/sandboxes/"+url.PathEscape(id)+"/attempts", nil)
}

// Cassettes lists the recordings.
func (c *Client) Cassettes(ctx context.Context) ([]cassette.Summary, error) {
	return call[[]cassette.Summary](ctx, c, http.MethodGet, admin.Prefix+"/cassettes", nil)
}

// RemoveCassette deletes a recording.
func (c *Client) RemoveCassette(ctx context.Context, name string) error {
	return c.remove(ctx, admin.Prefix+"/cassettes/"+url.PathEscape(name))
}

// Replay runs a recording's history again.
func (c *Client) Replay(ctx context.Context, name string) (control.ReplayReport, error) {
	return call[control.ReplayReport](ctx, c, http.MethodPost, admin.Prefix+"/cassettes/"+url.PathEscape(name)+"/replay", nil)
}
