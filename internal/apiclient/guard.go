package apiclient

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// GuardBytes guards a text under a profile. It is sent as it is, so the findings' offsets hold even if it is not UTF-8.
func (c *Client) GuardBytes(ctx context.Context, text []byte, profile, channel string) (result control.GuardResult, err error) {
	header, query := c.keyed(), url.Values{"profile": {profile}, "channel": {channel}}
	header.Set("Content-Type", "text/plain")
	response, err := c.send(ctx, http.MethodPost, admin.Prefix+"/guard?"+query.Encode(), header, bytes.NewReader(text))
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&result)
	return result, err
}
