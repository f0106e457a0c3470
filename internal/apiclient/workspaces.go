package apiclient

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/workspace"
)

const workspacesPath = admin.Prefix + "/workspaces"

func workspacePath(id string) string { return workspacesPath + "/" + url.PathEscape(id) }

// Repositories returns the names of those that this key may copy.
func (c *Client) Repositories(ctx context.Context) ([]string, error) {
	return call[[]string](ctx, c, http.MethodGet, workspacesPath+"/repositories", nil)
}

// CreateWorkspace copies a repository into a sandbox.
func (c *Client) CreateWorkspace(ctx context.Context, request control.WorkspaceRequest) (control.Workspace, error) {
	return call[control.Workspace](ctx, c, http.MethodPost, workspacesPath, request)
}

// Workspaces lists them.
func (c *Client) Workspaces(ctx context.Context) ([]control.Workspace, error) {
	return call[[]control.Workspace](ctx, c, http.MethodGet, workspacesPath, nil)
}

// Workspace describes one.
func (c *Client) Workspace(ctx context.Context, id string) (control.Workspace, error) {
	return call[control.Workspace](ctx, c, http.MethodGet, workspacePath(id), nil)
}

// RemoveWorkspace kills its sandbox and drops its reviews.
func (c *Client) RemoveWorkspace(ctx context.Context, id string) error {
	return c.remove(ctx, workspacePath(id))
}

// ReviewWorkspace takes the changes so far.
func (c *Client) ReviewWorkspace(ctx context.Context, id string) (control.Review, error) {
	return call[control.Review](ctx, c, http.MethodPost, workspacePath(id)+"/reviews", nil)
}

// WorkspacePatch returns a review's, for the caller to close.
func (c *Client) WorkspacePatch(ctx context.Context, id, review string) (io.ReadCloser, error) {
	return c.download(ctx, workspacePath(id)+"/reviews/"+url.PathEscape(review)+"/patch", c.keyed())
}

// ApplyWorkspace makes a branch of a review, and may wait for approval.
func (c *Client) ApplyWorkspace(ctx context.Context, id string, request control.ApplyRequest) (workspace.Applied, error) {
	return call[workspace.Applied](ctx, c, http.MethodPost, workspacePath(id)+"/apply", request)
}
