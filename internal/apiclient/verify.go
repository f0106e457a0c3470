package apiclient

import (
	"context"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/score"
)

// Verify has the server score its deployment.
func (c *Client) Verify(ctx context.Context, request score.Request) (score.Report, error) {
	return call[score.Report](ctx, c, http.MethodPost, admin.Prefix+"/verify", request)
}

// LatestVerification returns the server's last report of all controls.
func (c *Client) LatestVerification(ctx context.Context) (score.Report, error) {
	return call[score.Report](ctx, c, http.MethodGet, admin.Prefix+"/verify", nil)
}
