package telemetry

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/caisson-sandbox/caisson/internal/cafile"
	"github.com/caisson-sandbox/caisson/internal/otlp"
)

const otlpPrefix = "OTEL_EXPORTER_OTLP_"

// retryable are the statuses after which OTLP has a client try again.
var retryable = []otlp.StatusError{429, 502, 503, 504}

// otlpSetting prefers the variable for traces to that for all signals.
func otlpSetting(name string) string {
	return strings.TrimSpace(cmp.Or(os.Getenv(otlpPrefix+"TRACES_"+name), os.Getenv(otlpPrefix+name)))
}

// exporter sends spans as OTLP over HTTP.
type exporter struct {
	url     string
	header  http.Header
	timeout time.Duration
	client  *http.Client
}

// newExporter reads the variables. Its errors quote no endpoint or header, which are often credentials.
func newExporter(kind string) (*exporter, error) {
	if kind != "otlp" {
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is otlp or none, not %q", kind)
	}
	if protocol := otlpSetting("PROTOCOL"); protocol != "" && protocol != "http/protobuf" {
		return nil, fmt.Errorf("%sPROTOCOL is %q, and Caisson speaks http/protobuf, which collectors take on port 4318", otlpPrefix, protocol)
	}
	at, err := url.Parse(cmp.Or(otlpSetting("ENDPOINT"), "http://localhost:4318"))
	if err != nil || at.Host == "" || at.Scheme != "http" && at.Scheme != "https" {
		return nil, fmt.Errorf("%sENDPOINT must be like http://collector:4318", otlpPrefix)
	}
	if os.Getenv(otlpPrefix+"TRACES_ENDPOINT") == "" {
		at = at.JoinPath("v1", "traces")
	}
	milliseconds, err := strconv.ParseUint(cmp.Or(otlpSetting("TIMEOUT"), "10000"), 10, 31)
	if err != nil {
		return nil, fmt.Errorf("%sTIMEOUT must be a number of milliseconds", otlpPrefix)
	}
	e := &exporter{url: at.String(), timeout: cmp.Or(time.Duration(milliseconds)*time.Millisecond, time.Hour)}
	if e.header, err = parseHeaders(otlpSetting("HEADERS")); err != nil {
		return nil, err
	}
	switch compression := otlpSetting("COMPRESSION"); compression {
	case "gzip":
		e.header.Set("Content-Encoding", compression)
	case "", "none":
	default:
		return nil, fmt.Errorf("%sCOMPRESSION is gzip or none, not %q", otlpPrefix, compression)
	}
	transport, err := cafile.Trusting(&http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: new(tls.Config)}, otlpSetting("CERTIFICATE"))
	if err != nil {
		return nil, fmt.Errorf("%sCERTIFICATE: %w", otlpPrefix, err)
	}
	if certificate, key := otlpSetting("CLIENT_CERTIFICATE"), otlpSetting("CLIENT_KEY"); certificate+key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return nil, fmt.Errorf("%sCLIENT_CERTIFICATE and CLIENT_KEY: %w", otlpPrefix, err)
		}
		transport.TLSClientConfig.Certificates = []tls.Certificate{pair}
	}
	// A redirect would take the headers along.
	e.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return e, nil
}

func parseHeaders(list string) (http.Header, error) {
	header := http.Header{}
	for i, pair := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' }) {
		name, escaped, found := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if name = strings.TrimSpace(name); !found || err != nil || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("item %d of %sHEADERS is not name=value", i+1, otlpPrefix)
		}
		header.Add(name, value)
	}
	return header, nil
}

// ExportSpans tries until its timeout. Meanwhile the SDK queues new spans, and drops those that do not fit.
func (e *exporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	if len(spans) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	body := encodeSpans(spans)
	if e.header.Get("Content-Encoding") == "gzip" {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, _ = packer.Write(body) // a buffer takes all
		_ = packer.Close()
		body = packed.Bytes()
	}
	for pause := time.Second / 2; ; pause *= 2 {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header = e.header.Clone()
		if err = otlp.Post(e.client, request); err == nil {
			return nil
		}
		if status, refused := errors.AsType[otlp.StatusError](err); refused && slices.Contains(retryable, status) || errors.Is(err, otlp.ErrUnreached) {
			select {
			case <-time.After(pause):
				continue
			case <-ctx.Done():
			}
		}
		return fmt.Errorf("the collector did not take %d spans: %w", len(spans), err)
	}
}

func (e *exporter) Shutdown(context.Context) error {
	e.client.CloseIdleConnections()
	return nil
}

// The fields of a Span.
const (
	spanTraceID    = 1
	spanID         = 2
	spanTraceState = 3
	spanParent     = 4
	spanName       = 5
	spanKind       = 6
	spanStart      = 7
	spanEnd        = 8
	spanAttributes = 9
	spanStatus     = 15

	statusCode, statusError = 3, 2
)

// encodeSpans returns an ExportTraceServiceRequest. All spans have one resource and one scope, and no events or links.
func encodeSpans(spans []sdk.ReadOnlySpan) []byte {
	scopeSpans := otlp.Message{}.Bytes(1, otlp.Message{}.Text(1, scope))
	for _, s := range spans {
		traceID, id := s.SpanContext().TraceID(), s.SpanContext().SpanID()
		span := otlp.Message{}.Bytes(spanTraceID, traceID[:]).Bytes(spanID, id[:]).Text(spanTraceState, s.SpanContext().TraceState().String()).
			Text(spanName, s.Name()).Varint(spanKind, int64(s.SpanKind())).Time(spanStart, s.StartTime()).Time(spanEnd, s.EndTime())
		if parent := s.Parent().SpanID(); parent.IsValid() {
			span = span.Bytes(spanParent, parent[:])
		}
		if s.Status().Code == codes.Error {
			span = span.Bytes(spanStatus, otlp.Message{}.Varint(statusCode, statusError))
		}
		scopeSpans = scopeSpans.Bytes(2, withAttributes(span, spanAttributes, s.Attributes()))
	}
	about := withAttributes(nil, 1, spans[0].Resource().Attributes())
	return otlp.Message{}.Bytes(1, otlp.Message{}.Bytes(1, about).Bytes(2, scopeSpans))
}

func withAttributes(m otlp.Message, number protowire.Number, all []attribute.KeyValue) otlp.Message {
	for _, one := range all {
		if one.Value.Type() == attribute.INT64 {
			m = m.IntAttribute(number, string(one.Key), one.Value.AsInt64())
		} else {
			m = m.Attribute(number, string(one.Key), one.Value.AsString())
		}
	}
	return m
}
