package apiclient

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/bom"
)

// BOM returns the server's bill of materials. Either list may be empty, for all.
func (c *Client) BOM(ctx context.Context, parts, templates []string) (*bom.Bill, error) {
	query := url.Values{"only": parts, "template": templates}
	encoded, err := call[json.RawMessage](ctx, c, http.MethodGet, admin.Prefix+"/bom?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	return bom.Decode(encoded)
}
