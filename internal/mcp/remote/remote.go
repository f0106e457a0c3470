// Package remote carries the gateway's messages to a server over HTTP. It reads of them only
// what the transport needs, and keeps every field.
package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

const (
	sessionHeader = "Mcp-Session-Id"
	versionHeader = "Mcp-Protocol-Version"
	eventStream   = "text/event-stream"
	metaVersion   = "io.modelcontextprotocol/protocolVersion"
)

const (
	maxResumes            = 5
	reconnect, slowestTry = time.Second, 30 * time.Second
	noticePatience        = 10 * time.Second
)

var errSessionGone = errors.New("it has ended the session")

// Server describes one that is reached over HTTP.
type Server struct {
	URL     string
	Headers map[string]string
	// SSE is for the transport that came before streamable HTTP.
	SSE bool
	// Transport's errors are shown to the client.
	Transport http.RoundTripper
	// Screen may change or refuse each message on its way out.
	Screen func(ctx context.Context, message []byte) ([]byte, error)
}

type remoteConn struct {
	Server
	ctx      context.Context
	end      context.CancelCauseFunc
	incoming chan []byte
	work     sync.WaitGroup

	mu sync.Mutex // guards the fields below
	// endpoint is where messages are posted.
	endpoint, session, version string
	// open ends each request that waits, by its ID.
	open   map[string]context.CancelFunc
	closed bool
}

// Dial makes no request yet, unless the server speaks the older transport.
func (r Server) Dial(ctx context.Context) (gateway.Conn, error) {
	c := &remoteConn{Server: r, endpoint: r.URL, incoming: make(chan []byte), open: map[string]context.CancelFunc{}}
	c.ctx, c.end = context.WithCancelCause(ctx)
	if r.SSE {
		if err := c.openOlder(); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (c *remoteConn) start(job func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.work.Go(job)
	}
}

// send follows a redirect only within the server's origin, since the headers hold credentials.
func (c *remoteConn) send(ctx context.Context, method, target string, body []byte, header http.Header) (*http.Response, error) {
	for range 4 {
		var content io.Reader
		if body != nil {
			content = bytes.NewReader(body)
			header.Set("Content-Type", "application/json")
		}
		request, err := http.NewRequestWithContext(ctx, method, target, content)
		if err != nil {
			return nil, errors.New("its URL is not valid")
		}
		if password, _ := request.URL.User.Password(); request.URL.User != nil {
			request.SetBasicAuth(request.URL.User.Username(), password)
			request.URL.User = nil
		}
		for name, value := range c.Headers {
			request.Header.Set(name, value)
		}
		c.mu.Lock()
		for name, value := range map[string]string{sessionHeader: c.session, versionHeader: c.version, "Accept": "application/json, " + eventStream} {
			if value != "" {
				request.Header.Set(name, value)
			}
		}
		c.mu.Unlock()
		for name, values := range header {
			request.Header[name] = values
		}
		response, err := c.Transport.RoundTrip(request)
		if err != nil || response.StatusCode != http.StatusTemporaryRedirect && response.StatusCode != http.StatusPermanentRedirect {
			return response, err
		}
		response.Body.Close()
		if target = within(target, response.Header.Get("Location")); target == "" {
			break
		}
	}
	return nil, errors.New("it redirects to another site, or without end: write the URL that it leads to")
}

// within resolves a reference, and returns "" if that leaves the origin.
func within(base, reference string) string {
	from, err := url.Parse(base)
	if err != nil {
		return ""
	}
	to, err := from.Parse(reference)
	if err != nil || to.Scheme != from.Scheme || to.Host != from.Host {
		return ""
	}
	return to.String()
}

func (c *remoteConn) deliver(message []byte) bool {
	select {
	case c.incoming <- message:
		return true
	case <-c.ctx.Done():
		return false
	}
}

func (c *remoteConn) Read() ([]byte, error) {
	select {
	case message := <-c.incoming:
		return message, nil
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	}
}

// Write waits for the server to take a notification or a response, which keeps their order, and not for a request's answer.
func (c *remoteConn) Write(line []byte) error {
	m, _ := gateway.Parse(line) // it is the gateway's own
	if m.IsRequest() {
		ctx, cancel := context.WithCancel(c.ctx)
		c.mu.Lock()
		c.open[gateway.Key(m.ID)] = cancel
		c.mu.Unlock()
		c.start(func() {
			defer c.abandon(gateway.Key(m.ID))
			switch err := c.request(ctx, m); {
			case err == nil || ctx.Err() != nil:
			case errors.Is(err, errSessionGone) || m.Method == "initialize":
				c.end(err)
			default:
				c.deliver(gateway.Failure(gateway.CodeInternal, "caisson: the remote server gave no answer: %v", err).To(m.ID).Encode())
			}
		})
		return nil
	}
	if m.Method == "notifications/cancelled" {
		defer c.abandon(gateway.Key(gateway.Field(m.Params, "requestId")))
	}
	ctx, cancel := context.WithTimeout(c.ctx, noticePatience)
	defer cancel()
	if response, err := c.post(ctx, m); err == nil { // a server that is lost fails its next request
		response.Body.Close()
	}
	if m.Method == "notifications/initialized" && !c.SSE {
		opened := make(chan struct{})
		c.start(func() { c.listen(sync.OnceFunc(func() { close(opened) })) })
		select {
		case <-opened:
		case <-time.After(reconnect): // some send no header before their first event
		}
	}
	return nil
}

func (c *remoteConn) abandon(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.open[id]; cancel != nil {
		cancel()
		delete(c.open, id)
	}
}

func (c *remoteConn) post(ctx context.Context, m gateway.Message) (*http.Response, error) {
	for _, part := range []*[]byte{(*[]byte)(&m.Params), (*[]byte)(&m.Result)} {
		var err error
		if *part != nil && c.Screen != nil {
			if *part, err = c.Screen(ctx, *part); err != nil {
				return nil, err
			}
		}
	}
	header := http.Header{}
	if version := gateway.Text(m.Params, "_meta", metaVersion); version != "" {
		header.Set(versionHeader, version)
		header.Set("Mcp-Method", m.Method)
		if name := cmp.Or(gateway.Text(m.Params, "name"), gateway.Text(m.Params, "uri")); name != "" {
			header.Set("Mcp-Name", asHeader(name))
		}
	}
	c.mu.Lock()
	endpoint := c.endpoint
	c.mu.Unlock()
	return c.send(ctx, http.MethodPost, endpoint, m.Encode(), header)
}

func asHeader(text string) string {
	if strings.HasPrefix(text, "=?") || strings.TrimSpace(text) != text || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "=?base64?" + base64.StdEncoding.EncodeToString([]byte(text)) + "?="
	}
	return text
}

func isStream(response *http.Response) bool {
	kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return response.StatusCode == http.StatusOK && kind == eventStream
}

// request returns once the answer has been delivered, or will be by the older transport's stream.
func (c *remoteConn) request(ctx context.Context, m gateway.Message) error {
	response, err := c.post(ctx, m)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	c.mu.Lock()
	hadSession := c.session != ""
	if m.Method == "initialize" && response.StatusCode == http.StatusOK {
		c.session = response.Header.Get(sessionHeader)
	}
	c.mu.Unlock()
	// take delivers a message, and reports whether it is the answer.
	take := func(line []byte) bool {
		got, _ := gateway.Parse(line)
		isAnswer := got.Method == "" && gateway.Key(got.ID) == gateway.Key(m.ID)
		if isAnswer && m.Method == "initialize" {
			c.mu.Lock()
			c.version = asHeader(gateway.Text(got.Result, "protocolVersion"))
			c.mu.Unlock()
		}
		return c.deliver(line) && isAnswer
	}
	switch status := response.StatusCode; {
	case c.SSE && status < 300:
		return nil
	case status == http.StatusNotFound && (hadSession || c.SSE):
		return errSessionGone
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return &Refused{status}
	case isStream(response):
		return c.follow(ctx, response.Body, take)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, gateway.MaxMessage+1))
	if len(body) > gateway.MaxMessage {
		return gateway.ErrTooLarge
	}
	switch answer, bad := gateway.Parse(body); {
	case err != nil:
		return err
	case bad == nil && answer.Method == "" && (answer.Error != nil || response.StatusCode < 300):
		take(answer.To(m.ID).Encode())
		if hadSession && response.StatusCode == http.StatusBadRequest && answer.ID == nil {
			return errSessionGone // as many say it, after their own restart
		}
		return nil
	}
	return fmt.Errorf("it answered with the status %d, and no message of MCP", response.StatusCode)
}

// Refused is a server that wants a credential, or another.
type Refused struct{ Status int }

func (r *Refused) Error() string {
	return fmt.Sprintf(`it answered with the status %d: check the credential in its "headers", or its secret in the policy`, r.Status)
}

// Close tells the server that the session is over.
func (c *remoteConn) Close() error {
	c.end(io.EOF)
	c.mu.Lock()
	hasSession := c.session != "" && !c.closed
	c.closed = true
	c.mu.Unlock()
	c.work.Wait()
	if hasSession {
		ctx, cancel := context.WithTimeout(context.Background(), reconnect)
		defer cancel()
		if response, err := c.send(ctx, http.MethodDelete, c.URL, nil, http.Header{}); err == nil {
			response.Body.Close()
		}
	}
	return nil
}
