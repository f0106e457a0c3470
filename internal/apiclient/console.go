package apiclient

import (
	"context"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// SignInLink returns a code that signs one browser in as this key.
func (c *Client) SignInLink(ctx context.Context) (control.Link, error) {
	return call[control.Link](ctx, c, http.MethodPost, admin.Prefix+"/sign-in/links", nil)
}
