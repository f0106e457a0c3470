package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 8 * time.Second
	// maxRetryAfter is the longest wait that is taken without asking the caller.
	maxRetryAfter = time.Minute
)

// request is one call of the API.
type request struct {
	method, path string
	query        url.Values
	// header has the call's credentials. Without one, the API key is sent.
	header http.Header
	// The body is json encoded, or else raw, or else upload, which is sent only once.
	json   any
	raw    []byte
	upload io.Reader
	// repeatable says that it does no harm twice, as GET and DELETE never do.
	repeatable bool
}

func (c *Client) keyed() http.Header { return http.Header{"X-Api-Key": {c.key}} }

// send returns a response that succeeded, whose body the caller closes.
func (c *Client) send(ctx context.Context, r request) (_ *http.Response, err error) {
	if r.header == nil {
		r.header = c.keyed()
	}
	if r.json != nil {
		if r.raw, err = json.Marshal(r.json); err != nil {
			return nil, err
		}
		r.header.Set("Content-Type", "application/json")
	}
	for try, backoff := 0, firstBackoff; ; try, backoff = try+1, min(2*backoff, maxBackoff) {
		response, err := c.sendOnce(ctx, r)
		if err == nil || try == c.retries {
			return response, err
		}
		wait, again := r.mayRetry(err)
		if !again || wait > maxRetryAfter {
			return nil, err
		}
		// The jitter keeps callers that were refused together from returning together.
		if err := sleep(ctx, max(wait, backoff)+rand.N(backoff/2)); err != nil {
			return nil, err
		}
	}
}

func (r request) mayRetry(err error) (wait time.Duration, again bool) {
	if r.upload != nil {
		return 0, neverSent(err)
	}
	repeatable := r.repeatable || r.method == http.MethodGet || r.method == http.MethodDelete
	refusal, refused := errors.AsType[*APIError](err)
	if !refused {
		return 0, neverSent(err) || repeatable && errors.Is(err, ErrUnreachable)
	}
	switch refusal.Status {
	case http.StatusTooManyRequests:
		again = true
	case http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		again = repeatable
	case http.StatusBadGateway: // from inside a sandbox, it means that the sandbox is gone
		again = repeatable && r.header.Get(sandboxHeader) == ""
	case http.StatusConflict: // an earlier try may still be at work
		again = r.header.Get(idempotencyHeader) != ""
	}
	return refusal.RetryAfter, again && !refusal.fromGuest && !refusal.final
}

func neverSent(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial" && errors.Is(err, ErrUnreachable)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sendOnce follows no redirect, which would take the credentials along.
func (c *Client) sendOnce(ctx context.Context, r request) (*http.Response, error) {
	var body io.Reader = bytes.NewReader(r.raw)
	source := &callerReader{from: r.upload}
	if r.upload != nil {
		body = source
	}
	address := c.url + r.path
	if len(r.query) > 0 {
		address += "?" + r.query.Encode()
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, address, body)
	if err != nil {
		return nil, err
	}
	outgoing.Header = r.header
	response, err := c.transport.RoundTrip(outgoing)
	if err != nil {
		if own := source.failure.Load(); own != nil {
			return nil, *own
		}
		return nil, c.broken(ctx, err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	refusal := refusalOf(response)
	refusal.ofVolume = strings.HasPrefix(r.path, volumeContent)
	return nil, refusal
}

// callerReader keeps a failure of the caller's reader from passing for one of
// the connection, and the transport from closing that reader.
type callerReader struct {
	from    io.Reader
	failure atomic.Pointer[error]
}

func (r *callerReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if err != nil && err != io.EOF {
		r.failure.Store(&err)
	}
	return n, err
}

// broken names the failure of a connection, unless the caller ended it.
func (c *Client) broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return &unreachableError{c.url, err}
}

func refusalOf(response *http.Response) *APIError {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10)) // the status is enough
	var body struct{ Message string }
	if json.Unmarshal(text, &body) != nil || body.Message == "" {
		body.Message = fmt.Sprintf("%s: %.1000s", response.Status, bytes.TrimSpace(text))
	}
	refusal := &APIError{
		Status: response.StatusCode, Message: body.Message,
		fromGuest: response.Header.Get("Caisson-From-Guest") == "true", final: response.Header.Get("Should-Retry") == "false",
	}
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		refusal.RetryAfter = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(after); err == nil {
		refusal.RetryAfter = max(time.Until(at), 0)
	}
	return refusal
}

// call decodes the JSON answer into answer, unless that is nil.
func (c *Client) call(ctx context.Context, r request, answer any) error {
	response, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	return c.decode(ctx, response, answer)
}

func (c *Client) decode(ctx context.Context, response *http.Response, answer any) error {
	defer response.Body.Close()
	encoded, err := io.ReadAll(response.Body)
	if err == nil && answer != nil {
		err = json.Unmarshal(encoded, answer)
	}
	if err != nil {
		return c.broken(ctx, err)
	}
	return nil
}

// download is an answer's body, whose failures are named as a call's are.
type download struct {
	io.ReadCloser
	explain func(error) error
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.explain(err)
	}
	return n, err
}

// pages yields the items of a list, and fetches each page when it is needed.
func pages[Item any](ctx context.Context, c *Client, path string, filter url.Values) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		query := url.Values{}
		maps.Copy(query, filter)
		maps.DeleteFunc(query, func(_ string, values []string) bool { return cmp.Or(values...) == "" })
		for {
			var page []Item
			response, err := c.send(ctx, request{method: http.MethodGet, path: path, query: query})
			if err == nil {
				err = c.decode(ctx, response, &page)
			}
			if err != nil {
				yield(*new(Item), err)
				return
			}
			for _, item := range page {
				if !yield(item, nil) {
					return
				}
			}
			next := response.Header.Get("X-Next-Token")
			if next == "" {
				return
			}
			query.Set("nextToken", next)
		}
	}
}

// segment makes a name one part of a path. One that is empty, or all dots, would lead to another route.
func segment(name string) string {
	switch name {
	case "":
		return "%20"
	case ".":
		return "%2E"
	case "..":
		return "%2E%2E"
	}
	return url.PathEscape(name)
}
