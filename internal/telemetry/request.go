// Package telemetry is what an operator sees of a server at work: Prometheus
// metrics, OpenTelemetry traces, and the IDs that tie a line of the log to a request.
//
// Nothing that a caller or a guest wrote becomes a label or part of a span.
package telemetry

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const (
	// RequestIDHeader has the ID under which a request is logged.
	RequestIDHeader = "X-Request-Id"

	// portRoute is that of a request which no route of Caisson's own saw.
	portRoute = "port"
	// statusAbandoned stands for a caller who left before any answer, as in nginx.
	statusAbandoned = 499
)

var (
	// probes come every few seconds, and would drown the traces.
	probes       = []string{"/healthz", "/readyz", "/metrics"}
	knownMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
)

// request is what the layers below learn of one.
type request struct {
	id string

	mu                              sync.Mutex // guards the fields below
	route, team, principal, sandbox string
}

type requestKey struct{}

func requestOf(ctx context.Context) *request {
	found, _ := ctx.Value(requestKey{}).(*request)
	return found
}

func note(ctx context.Context, change func(*request)) {
	if r := requestOf(ctx); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		change(r)
	}
}

// NoteCaller says whose key a request has.
func NoteCaller(ctx context.Context, team, principal string) {
	note(ctx, func(r *request) { r.team, r.principal = team, principal })
}

// NoteSandbox says which sandbox a request is about. The ID must be that of a real one.
func NoteSandbox(ctx context.Context, id string) {
	note(ctx, func(r *request) { r.sandbox = cmp.Or(r.sandbox, id) })
}

// ServeRoutes passes a request to a mux of Caisson's own, whose pattern names it.
func ServeRoutes(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) {
	if known := requestOf(r.Context()); known != nil {
		w.Header().Set(RequestIDHeader, known.id)
		defer note(r.Context(), func(known *request) {
			// A mux that redirects a CONNECT gives the caller's path as its pattern.
			if known.route = r.Pattern; r.Method == http.MethodConnect {
				known.route = "/"
			}
		})
	}
	mux.ServeHTTP(w, r)
}

// requestID keeps that of a proxy in front, if it is plain.
func requestID(given string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	if given != "" && len(given) <= 64 && strings.Trim(given, plain) == "" {
		return given
	}
	var random [8]byte
	rand.Read(random[:])
	return hex.EncodeToString(random[:])
}

// Requests counts, traces and logs each request of a listener.
type Requests struct {
	Metrics *Metrics
	// Tracer is nil if traces are off.
	Tracer trace.Tracer
	Log    *slog.Logger
}

// Around returns a listener's handler.
func (o Requests) Around(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began, known := time.Now(), &request{id: requestID(r.Header.Get(RequestIDHeader))}
		ctx := propagation.TraceContext{}.Extract(context.WithValue(r.Context(), requestKey{}, known), propagation.HeaderCarrier(r.Header))
		if o.Tracer != nil && !slices.Contains(probes, r.URL.Path) {
			ctx, _ = o.Tracer.Start(ctx, "request", trace.WithSpanKind(trace.SpanKindServer))
		}
		answer, aborted := &statusWriter{ResponseWriter: w}, true
		o.Metrics.inFlight.Inc()
		defer func() {
			o.Metrics.inFlight.Dec()
			switch {
			case answer.status != 0:
			case ctx.Err() != nil:
				answer.status = statusAbandoned
			case aborted:
				answer.status = http.StatusInternalServerError
			}
			o.finish(ctx, r.Method, cmp.Or(answer.status, http.StatusOK), time.Since(began))
		}()
		next.ServeHTTP(answer, r.WithContext(ctx))
		aborted = false
	})
}

func (o Requests) finish(ctx context.Context, method string, status int, took time.Duration) {
	known := requestOf(ctx)
	known.mu.Lock()
	route, team, principal, sandbox := cmp.Or(known.route, portRoute), known.team, known.principal, known.sandbox
	known.mu.Unlock()
	route = route[strings.IndexByte(route, ' ')+1:]
	if !slices.Contains(knownMethods, method) {
		method = "_OTHER"
	}
	o.Metrics.countRequest(method, route, status, took)
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetName(method + " " + route)
		span.SetAttributes(
			attribute.String("http.request.method", method), attribute.String("http.route", route), attribute.Int("http.response.status_code", status),
			attribute.String("caisson.request_id", known.id), attribute.String("caisson.team", team), attribute.String("caisson.principal", principal),
			attribute.String("caisson.sandbox", sandbox),
		)
		if status >= http.StatusInternalServerError && route != portRoute {
			span.SetStatus(codes.Error, "")
		}
		span.End()
	}
	if o.Log.Enabled(ctx, slog.LevelDebug) {
		o.Log.DebugContext(ctx, "request", "method", method, "route", route, "status", status, "seconds", took.Seconds(),
			"team", team, "principal", principal, "sandbox", sandbox)
	}
}

// statusWriter has Flush and Hijack for libraries that do not look through Unwrap.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *statusWriter) WriteHeader(status int) {
	if w.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		w.status = status
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Write(p []byte) (int, error) {
	w.status = cmp.Or(w.status, http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *statusWriter) FlushError() error {
	w.status = cmp.Or(w.status, http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *statusWriter) Flush() { _ = w.FlushError() }

func (w *statusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.status = cmp.Or(w.status, http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}
