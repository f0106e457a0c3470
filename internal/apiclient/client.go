// Package apiclient is how the CLI and the benchmark speak to a server.
package apiclient

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/cafile"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
)

// Client is a server and a key.
type Client struct {
	URL, Key  string
	Transport http.RoundTripper
}

// Error is a server's refusal.
type Error struct {
	// Status is zero for one that ends a stream.
	Status int
	// Code is Connect's, where the call speaks that.
	Code    string
	Message string
}

func (e *Error) Error() string { return e.Message }

// IsStatus reports whether err is a refusal with that HTTP status.
func IsStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Status == status
}

// send returns a response that succeeded, whose body the caller closes. It
// follows no redirect, which would take the key along.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.URL, "/")+path, body)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := c.Transport.RoundTrip(request)
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return nil, fmt.Errorf("reaching the server at %s: %w; %s can name a private one", c.URL, err, cafile.Variable)
	}
	if err != nil {
		return nil, fmt.Errorf("reaching the server at %s: %w", c.URL, err)
	}
	if response.StatusCode < 300 {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	var refusal struct{ Message string }
	if json.Unmarshal(text, &refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s: %.1000s", response.Status, text)
	}
	return nil, &Error{Status: response.StatusCode, Message: refusal.Message}
}

// exchange sends and receives JSON. Either value may be nil.
func (c *Client) exchange(ctx context.Context, method, path string, header http.Header, request, answer any) error {
	var body io.Reader
	if request != nil {
		encoded, err := json.Marshal(request)
		if err != nil {
			return err
		}
		body = bytes.NewReader(encoded)
		header.Set("Content-Type", "application/json")
	}
	response, err := c.send(ctx, method, path, header, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	encoded, err := io.ReadAll(response.Body)
	if err == nil && answer != nil {
		err = json.Unmarshal(encoded, answer)
	}
	return err
}

func (c *Client) keyed() http.Header { return http.Header{"X-Api-Key": {c.Key}} }

func call[Answer any](ctx context.Context, c *Client, method, path string, request any) (answer Answer, err error) {
	err = c.exchange(ctx, method, path, c.keyed(), request, &answer)
	return answer, err
}

func (c *Client) remove(ctx context.Context, path string) error {
	return c.exchange(ctx, http.MethodDelete, path, c.keyed(), nil, nil)
}

// Create returns a new sandbox.
func (c *Client) Create(ctx context.Context, request e2b.CreateRequest) (*Sandbox, error) {
	created, err := call[e2b.Sandbox](ctx, c, http.MethodPost, "/v2/sandboxes", request)
	return &Sandbox{created, c}, err
}

// Open returns a running sandbox, and leaves its deadline as it is.
func (c *Client) Open(ctx context.Context, id string) (*Sandbox, error) {
	found, err := call[e2b.Sandbox](ctx, c, http.MethodGet, "/sandboxes/"+url.PathEscape(id), nil)
	return &Sandbox{found, c}, err
}

// List returns the running sandboxes, oldest first.
func (c *Client) List(ctx context.Context) ([]e2b.Sandbox, error) {
	return call[[]e2b.Sandbox](ctx, c, http.MethodGet, "/sandboxes?order=asc", nil)
}

// Kill ends a sandbox.
func (c *Client) Kill(ctx context.Context, id string) error {
	return c.remove(ctx, "/sandboxes/"+url.PathEscape(id))
}

// Describe returns what a sandbox was given, and how it ended.
func (c *Client) Describe(ctx context.Context, id string) (admin.Sandbox, error) {
	return call[admin.Sandbox](ctx, c, http.MethodGet, admin.Prefix+"/sandboxes/"+url.PathEscape(id), nil)
}

// Usage returns what a sandbox costs the host.
func (c *Client) Usage(ctx context.Context, id string) (node.Usage, error) {
	return call[node.Usage](ctx, c, http.MethodGet, admin.Prefix+"/sandboxes/"+url.PathEscape(id)+"/usage", nil)
}

// Status returns the server's load, and whose key this is.
func (c *Client) Status(ctx context.Context) (admin.Status, error) {
	return call[admin.Status](ctx, c, http.MethodGet, admin.Prefix+"/status", nil)
}

// Keys lists those of a team, or with none of the key's own.
func (c *Client) Keys(ctx context.Context, team string) ([]control.Key, error) {
	return call[[]control.Key](ctx, c, http.MethodGet, admin.Prefix+"/keys?team="+url.QueryEscape(team), nil)
}

// CreateKey makes a key.
func (c *Client) CreateKey(ctx context.Context, request admin.KeyRequest) (control.Key, error) {
	return call[control.Key](ctx, c, http.MethodPost, admin.Prefix+"/keys", request)
}

// RevokeKey ends a key.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	return c.remove(ctx, admin.Prefix+"/keys/"+url.PathEscape(id))
}
