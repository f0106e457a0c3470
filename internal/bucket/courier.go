package bucket

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"time"
)

const (
	dialTimeout = 5 * time.Second
	// A request is tried maxTries times, of which maxSlowTries may run into a timeout.
	maxTries     = 4
	maxSlowTries = 2
	// askFirstAbove spares a large body a refusal, after which a server may cut the connection.
	askFirstAbove = 1 << 20
)

// Pass lets its holder make one kind of request, on one object, for PassLifetime. Keep it out of logs.
type Pass struct {
	URL    string      `json:"url"`
	Header http.Header `json:"header,omitempty"`
}

// Courier makes the requests that passes allow. It has no credentials.
type Courier struct {
	// Stall is how long a request may move no byte. Backoff is the first wait between tries.
	Stall, Backoff time.Duration
	client         http.Client
}

// NewCourier returns one that trusts the host's authorities, or those of SSL_CERT_FILE.
func NewCourier() *Courier {
	return &Courier{Stall: 10 * time.Second, Backoff: 100 * time.Millisecond, client: http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
			DisableCompression: true, ExpectContinueTimeout: time.Second, WriteBufferSize: 64 << 10,
			MaxIdleConnsPerHost: 32, IdleConnTimeout: 15 * time.Second, // AWS drops them after 20
		},
	}}
}

// Close drops idle connections.
func (c *Courier) Close() { c.client.CloseIdleConnections() }

// Upload sends an object, unless it is there already.
func (c *Courier) Upload(ctx context.Context, pass Pass, body *io.SectionReader) error {
	err := c.exchange(ctx, call{method: http.MethodPut, pass: pass, body: body})
	if failed, ok := errors.AsType[*failure](err); ok && failed.status == http.StatusPreconditionFailed {
		return nil
	}
	return err
}

// Download writes an object, or its first limit bytes. Each byte is written once, however many tries it takes.
func (c *Courier) Download(ctx context.Context, pass Pass, to io.Writer, limit int64) (written int64, _ error) {
	err := c.exchange(ctx, call{method: http.MethodGet, pass: pass, read: func(response *http.Response) error {
		if _, err := io.CopyN(io.Discard, response.Body, written); err != nil {
			return unreached(err)
		}
		n, err := io.Copy(to, io.LimitReader(response.Body, limit-written))
		written += n
		return err
	}})
	return written, err
}

// call is a request that is safe to repeat.
type call struct {
	method string
	pass   Pass
	body   *io.SectionReader
	// read, if set, takes an answer that is a success.
	read func(*http.Response) error
}

func (c *Courier) exchange(ctx context.Context, what call) error {
	wait, slow := c.Backoff, 0
	for try := 1; ; try++ {
		err := c.try(ctx, what)
		if err != nil && ctx.Err() != nil {
			return interrupted(ctx)
		}
		failed, ok := errors.AsType[*failure](err)
		if ok && failed.slow {
			slow++
		}
		if !ok || !failed.passing || try == maxTries || slow == maxSlowTries {
			return err
		}
		select {
		case <-ctx.Done():
			return interrupted(ctx)
		case <-time.After(wait/2 + rand.N(wait/2+1)):
			wait *= 4
		}
	}
}

// interrupted blames the storage for a deadline that passed while it was waited for.
func interrupted(ctx context.Context) error {
	if err := context.Cause(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return unreached(context.DeadlineExceeded)
}

func (c *Courier) try(ctx context.Context, what call) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.Stall, func() { cancel(errStalled) })
	defer stall.Stop()
	request, err := http.NewRequestWithContext(ctx, what.method, what.pass.URL, nil)
	if err != nil {
		return &failure{reason: "its address cannot be read"}
	}
	for name, values := range what.pass.Header {
		request.Header[name] = values
	}
	if what.body != nil && what.body.Size() > 0 {
		body := io.NewSectionReader(what.body, 0, what.body.Size())
		request.ContentLength, request.Body = body.Size(), io.NopCloser(readerFunc(func(p []byte) (int, error) {
			stall.Reset(c.Stall)
			return body.Read(p)
		}))
		if body.Size() > askFirstAbove {
			request.Header.Set("Expect", "100-continue")
		}
	}
	response, err := c.client.Do(request)
	if err != nil {
		return unreached(err)
	}
	body := response.Body
	defer body.Close()
	// The time between reads is the receiver's, and is not held against the storage.
	response.Body = io.NopCloser(readerFunc(func(p []byte) (int, error) {
		stall.Reset(c.Stall)
		defer stall.Stop()
		n, err := body.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			err = unreached(err)
		}
		return n, err
	}))
	switch {
	case response.StatusCode/100 != 2:
		return refusal(response)
	case what.read != nil:
		return what.read(response)
	}
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
