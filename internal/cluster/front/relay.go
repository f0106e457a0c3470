package front

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
)

// findPatience is how long a request waits for a worker that will take it. It outlasts the time to give up one that has died.
const findPatience = 20 * time.Second

var errCut = fault.New(fault.Unavailable, "the worker stopped answering during the call, which may or may not have taken effect")

// relay is a request on its way to a worker.
type relay struct {
	front *Front
	hop   link.Hop
	// body is set if all of it has been read.
	body []byte
	// choose returns the worker to try, or errAgain, errNotLive or a fault.
	choose func(context.Context) (*Worker, error)
	// answered, if set, sees the answer before the caller does.
	answered func(*Worker, *http.Response)
	// streams has each piece of the answer passed on at once, even if its length is known.
	streams bool
	// ownOrigin is set for a request to a guest's own host, whose credentials are not Caisson's.
	ownOrigin bool

	// ctx is the caller's. The proxy's own would pass on a worker's interim answers.
	ctx  context.Context
	done func()
	// hadKey is set if one of Caisson's was taken out of the request.
	hadKey bool
}

// serve passes the request on, or returns an error with nothing written.
func (l *relay) serve(out http.ResponseWriter, r *http.Request) (failure error) {
	l.ctx, l.done, l.hop.Client, l.hop.TLS = r.Context(), func() {}, r.RemoteAddr, r.TLS != nil
	defer func() { l.done() }()
	if l.body == nil {
		_ = http.NewResponseController(out).EnableFullDuplex() // HTTP/2 is already
	}
	requestID := out.Header().Get(telemetry.RequestIDHeader)
	if requestID != "" {
		r.Header.Set(telemetry.RequestIDHeader, requestID)
	}
	proxy := httputil.ReverseProxy{
		Rewrite: l.rewrite, Transport: l, BufferPool: httpio.Buffers{}, ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(response *http.Response) error {
			if requestID != "" {
				response.Header.Del(telemetry.RequestIDHeader) // it is the same
			}
			l.confine(response.Header)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	if l.streams {
		proxy.FlushInterval = -1
	}
	proxy.ServeHTTP(out, r)
	return failure
}

// rewrite leaves the request as the worker's doors would get it on one machine, but for the key.
func (l *relay) rewrite(pr *httputil.ProxyRequest) {
	out := pr.Out
	out.URL.Scheme, out.URL.RawQuery = "https", pr.In.URL.RawQuery
	for _, name := range []string{"X-Forwarded-Proto", "X-Forwarded-Host"} {
		if values := pr.In.Header[name]; values != nil {
			out.Header[name] = values
		}
	}
	out.Header.Del("Expect")
	if l.ownOrigin {
		return
	}
	if l.hadKey = httpio.DropKey(out.Header); l.hop.Caller != nil {
		l.hadKey = true
		out.Header.Del("Authorization")
	}
}

// confine keeps a worker that has been broken into from getting, by its answer, the keys that it is not sent.
func (l *relay) confine(header http.Header) {
	if !l.ownOrigin {
		httpio.ForbidPage(header) // the console keeps its session in this origin's storage
	}
	if l.hadKey {
		header.Del("Location") // a client that follows it takes its key along
	}
}

// RoundTrip tries workers until one takes the request.
func (l *relay) RoundTrip(r *http.Request) (*http.Response, error) {
	unread := &watchedBody{from: r.Body}
	var firstFailure time.Time
	for pause := time.Duration(0); ; pause = min(2*pause+5*time.Millisecond, 250*time.Millisecond) {
		w, err := l.choose(l.ctx)
		if errors.Is(err, store.ErrNotFound) { // the worker has just been retired
			err = errAgain
		}
		if err == nil {
			var response *http.Response
			if response, err = l.try(w, r, unread); err == nil {
				return response, nil
			}
			if l.ctx.Err() != nil { // a caller who leaves says nothing of the worker
				return nil, err
			}
			l.front.owners.drop(l.hop.Sandbox)
			if l.hop.Sandbox == "" || errors.Is(err, errSilent) {
				w.shun()
			}
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		mayPass := errors.Is(err, errAgain) || errors.Is(err, errSilent) || errors.Is(err, errNoWorker)
		if !mayPass || unread.touched.Load() || time.Since(firstFailure) > findPatience {
			if errors.Is(err, errAgain) {
				err = errNoWorker
			}
			return nil, err
		}
		select {
		case <-l.ctx.Done():
			return nil, l.ctx.Err()
		case <-time.After(pause):
		}
	}
}

// try returns errAgain or errSilent only if the worker has done nothing with the request.
func (l *relay) try(w *Worker, r *http.Request, unread *watchedBody) (*http.Response, error) {
	ctx, done := w.until(l.ctx)
	body := r.Body
	if l.hop.AwaitsContinue = l.body == nil && body != nil; l.hop.AwaitsContinue {
		ctx, body = hold(ctx, unread)
	}
	r = r.Clone(ctx)
	r.URL.Host, l.hop.Run, l.hop.Changes = w.Address, w.Run, l.front.control.Changes()
	r.Header.Set(link.HopHeader, l.hop.Encode())
	switch {
	case len(l.body) > 0:
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(l.body)), nil }
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(l.body)), int64(len(l.body)), nil
	case l.body != nil || r.Body == nil:
		r.Body, r.ContentLength, r.TransferEncoding = nil, 0, nil
	default:
		r.Body = body
	}
	response, err := l.front.transport.RoundTrip(r)
	switch {
	case err == nil && response.Header.Get(link.ElsewhereHeader) == w.Run:
		response.Body.Close()
		err = errAgain
	case err == nil:
		if l.done = done; l.answered != nil {
			l.answered(w, response)
		}
		return response, nil
	case l.ctx.Err() != nil:
	case errors.Is(err, link.ErrUnreached):
		err = errors.Join(errSilent, err)
	default:
		err = errors.Join(errCut, err)
	}
	done()
	return nil, err
}

// granting has the worker that a relay chooses be given some things first.
func (l *relay) granting(team string, things []string) {
	choose := l.choose
	l.choose = func(ctx context.Context) (*Worker, error) {
		w, err := choose(ctx)
		if err == nil {
			err = w.Grant(ctx, team, forStart, things...)
		}
		return w, err
	}
}
