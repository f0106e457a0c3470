package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

// follow reads a request's stream until the answer, and takes it up again where it breaks.
func (c *remoteConn) follow(ctx context.Context, body io.ReadCloser, take func([]byte) bool) error {
	lastID, pause := "", reconnect
	for failures := 0; ; failures++ {
		answered := false
		err := readEvents(body, func(e event) bool {
			if milliseconds, err := strconv.Atoi(e.retry); err == nil {
				pause = min(max(time.Duration(milliseconds), 10)*time.Millisecond, slowestTry)
			}
			if e.id != "" && e.id != lastID {
				lastID, failures = e.id, 0
			}
			answered = len(e.data) > 0 && take(e.data)
			return !answered
		})
		if answered {
			// To its end, so that the connection can be used again.
			defer time.AfterFunc(reconnect, func() { body.Close() }).Stop()
			_, _ = io.CopyN(io.Discard, body, 4096)
		}
		if body.Close(); answered {
			return nil
		}
		if lastID == "" || failures >= maxResumes || errors.Is(err, gateway.ErrTooLarge) || !sleep(ctx, pause) {
			return cmp.Or(err, errors.New("its stream ended early"))
		}
		response, err := c.send(ctx, http.MethodGet, c.URL, nil, http.Header{"Last-Event-Id": {lastID}, "Accept": {eventStream}})
		if err != nil {
			return err
		}
		if body = response.Body; !isStream(response) {
			failures = maxResumes
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}

// listen keeps open the stream for what belongs to no request, if the server has one.
func (c *remoteConn) listen(opened func()) {
	header := http.Header{"Accept": {eventStream}}
	for pause := reconnect; ; pause = min(2*pause, slowestTry) {
		response, err := c.send(c.ctx, http.MethodGet, c.URL, nil, header)
		if opened(); err == nil {
			if !isStream(response) && response.StatusCode < 500 {
				response.Body.Close()
				return
			}
			_ = readEvents(response.Body, func(e event) bool { // it is opened again
				if pause = reconnect; e.id != "" {
					header.Set("Last-Event-Id", e.id)
				}
				return len(e.data) == 0 || c.deliver(e.data)
			})
			response.Body.Close()
		}
		if !sleep(c.ctx, pause) {
			return
		}
	}
}

// openOlder returns once the server has said where to post.
func (c *remoteConn) openOlder() error {
	defer time.AfterFunc(slowestTry, func() { c.end(errors.New("it named no endpoint for messages")) }).Stop()
	response, err := c.send(c.ctx, http.MethodGet, c.URL, nil, http.Header{"Accept": {eventStream}})
	if err != nil {
		return err
	}
	if status := response.StatusCode; !isStream(response) {
		if response.Body.Close(); status == http.StatusUnauthorized || status == http.StatusForbidden {
			return &Refused{status}
		}
		return fmt.Errorf(`it answered with the status %d, and no stream of events: try "type": "http"`, status)
	}
	named := make(chan struct{})
	c.start(func() {
		defer response.Body.Close()
		announce := sync.OnceFunc(func() { close(named) })
		err := readEvents(response.Body, func(e event) bool {
			if e.name != "endpoint" {
				return len(e.data) == 0 || c.deliver(e.data)
			}
			endpoint := within(c.URL, string(e.data))
			if endpoint == "" {
				c.end(errors.New("it names an endpoint on another site"))
				return false
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.endpoint = endpoint
			announce()
			return true
		})
		c.end(cmp.Or(err, errSessionGone))
	})
	select {
	case <-named:
		return nil
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}
