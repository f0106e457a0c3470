package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Client makes requests of Caisson's own as a guest's are made: under the rules, the broker and the caps, and on record.
type Client struct{ gateway *Gateway }

// Client returns one that must be closed.
func (w *World) Client(spec Spec) *Client {
	silent, _ := net.Pipe()
	return &Client{w.Attach(silent, spec)}
}

// Close ends its requests.
func (c *Client) Close() { c.gateway.Close() }

// RoundTrip returns a *policy.Denial, or an error that holds nothing of the host's network.
func (c *Client) RoundTrip(request *http.Request) (_ *http.Response, err error) {
	g := c.gateway
	to, err := netaddr.ParseEndpoint(request.URL.Host, defaultPort(request))
	if err != nil {
		return nil, err
	}
	f := &flow{gateway: g, to: to, dialled: map[netip.Addr]*policy.Rule{}}
	f.ctx, f.cancel = context.WithCancel(g.ctx)
	stop := context.AfterFunc(request.Context(), f.cancel)
	x := &exchange{flow: f, controller: http.NewResponseController(nil), hungUp: f.ctx, abandon: f.cancel, attempt: attemptOn(to, "")}
	x.attempt.Method, x.attempt.Path = request.Method, request.URL.EscapedPath()
	body := &meteredBody{flow: f}
	began, sent := time.Now(), max(request.ContentLength, 0)
	body.release = sync.OnceFunc(func() {
		stop()
		for _, undo := range x.cleanup {
			undo()
		}
		if f.release(); body.ReadCloser != nil {
			record := details(attemptOn(to, x.attempt.Rule))
			record["seconds"], record["sent"], record["received"] = time.Since(began).Seconds(), sent, body.received.Load()
			_ = g.supervisor.Record("egress.close", record) // it has happened
		}
	})
	var response *http.Response
	if denial := g.admit(f); denial != nil {
		err = denial
	} else if err = g.actions.Wait(f.ctx); err == nil {
		g.meter.left.Add(-sent)
		response, err = x.forward(request.Clone(f.ctx))
	}
	if err == nil {
		body.ReadCloser, response.Body = response.Body, body
		return response, nil
	}
	body.release()
	if denial, denied := errors.AsType[*policy.Denial](err); denied {
		g.deny(x.attempt, denial)
		return nil, denial
	}
	return nil, errors.New(to.String() + " was not reached: " + dial.Explain(err))
}

type meteredBody struct {
	io.ReadCloser
	flow     *flow
	received atomic.Int64
	release  func()
}

func (b *meteredBody) Read(p []byte) (int, error) {
	g := b.flow.gateway
	if p = g.meter.portion(p); len(p) == 0 {
		return 0, g.totalSpent(b.flow.to.String())
	}
	n, err := b.ReadCloser.Read(p)
	b.received.Add(int64(n))
	if spent := g.meter.spend(b.flow.ctx, n); err == nil {
		err = spent
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = errors.New(dial.Explain(err))
	}
	return n, err
}

func (b *meteredBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
