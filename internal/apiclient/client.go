// Package apiclient is how Caisson's own commands, probes and benchmarks speak to a server. Unlike the public
// client, it has the routes for operators, uses the server's own types, and tries each call only once.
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
	"strings"

	"github.com/caisson-sandbox/caisson/internal/cafile"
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
	// Code is Connect's, for one that ends a command's stream.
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

// download returns the body of a GET, for the caller to close.
func (c *Client) download(ctx context.Context, path string, header http.Header) (io.ReadCloser, error) {
	response, err := c.send(ctx, http.MethodGet, path, header, nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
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
	return c.receive(ctx, method, path, header, body, answer)
}

// receive sends a body as it is, and decodes the answer unless that is nil.
func (c *Client) receive(ctx context.Context, method, path string, header http.Header, body io.Reader, answer any) error {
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
