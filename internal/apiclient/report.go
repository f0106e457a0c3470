package apiclient

import (
	"context"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// Report returns what a sandbox has done.
func (c *Client) Report(ctx context.Context, id string) (report.Report, error) {
	return call[report.Report](ctx, c, http.MethodGet, admin.Prefix+"/sandboxes/"+url.PathEscape(id)+"/report", nil)
}
