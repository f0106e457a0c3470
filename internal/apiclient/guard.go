package apiclient

import (
	"bytes"
	"context"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// GuardBytes guards a text under a profile. It is sent as it is, so the findings' offsets hold even if it is not UTF-8.
func (c *Client) GuardBytes(ctx context.Context, text []byte, profile, channel string) (result control.GuardResult, err error) {
	header, query := c.keyed(), url.Values{"profile": {profile}, "channel": {channel}}
	header.Set("Content-Type", "text/plain")
	err = c.receive(ctx, http.MethodPost, admin.Prefix+"/guard?"+query.Encode(), header, bytes.NewReader(text), &result)
	return result, err
}

// GuardText treats a text as a sandbox's output is treated.
func (c *Client) GuardText(ctx context.Context, request control.GuardRequest) (control.GuardResult, error) {
	return call[control.GuardResult](ctx, c, http.MethodPost, admin.Prefix+"/guard", request)
}
