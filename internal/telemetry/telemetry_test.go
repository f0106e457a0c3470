package telemetry

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/slim/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/slim/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	testmain.Run(m)
}

var (
	must  = testmain.Must
	quiet = slog.New(slog.DiscardHandler)
)

func textsOf(attributes []*common.KeyValue) map[string]string {
	texts := map[string]string{}
	for _, one := range attributes {
		if texts[one.Key] = one.Value.GetStringValue(); texts[one.Key] == "" {
			texts[one.Key] = fmt.Sprint(one.Value.GetIntValue())
		}
	}
	return texts
}

func TestSpansReachACollectorAsOpenTelemetryDefinesThem(t *testing.T) {
	received, tries := make(chan []byte, 1), atomic.Int32{}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		unpacked, err := gzip.NewReader(r.Body)
		if err != nil || r.URL.Path != "/base/v1/traces" || r.Header.Get("Authorization") != "Bearer a=b" {
			t.Errorf("got %s with %v: %v", r.URL, r.Header, err)
		} else if tries.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			body, _ := io.ReadAll(unpacked)
			received <- body
		}
	}))
	defer receiver.Close()
	for name, value := range map[string]string{
		otlpPrefix + "ENDPOINT": receiver.URL + "/base/", otlpPrefix + "TRACES_HEADERS": "Authorization=Bearer%20a=b", otlpPrefix + "COMPRESSION": "gzip",
		"OTEL_SERVICE_NAME": "sandboxes", "OTEL_BSP_SCHEDULE_DELAY": "3600000", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
	} {
		t.Setenv(name, value)
	}
	tracer, stop, err := StartTraces("1.2", quiet)
	must(t, err)
	defer stop()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /things/{id}", func(w http.ResponseWriter, r *http.Request) {
		NoteCaller(r.Context(), "red", "ci")
		Step(r.Context(), "step", "tier", "gvisor")(errors.New("a guest's words"))
		w.WriteHeader(http.StatusTeapot)
	})
	handler := Requests{NewMetrics(), tracer, quiet}.Around(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { ServeRoutes(mux, w, r) }))
	const traceID, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	for _, traceparent := range []string{"00-" + strings.Repeat("1", 32) + "-" + parent + "-00", "00-" + traceID + "-" + parent + "-01"} {
		request := httptest.NewRequest(http.MethodGet, "/things/words", nil)
		request.Header.Set("Traceparent", traceparent)
		handler.ServeHTTP(httptest.NewRecorder(), request)
	}

	body := <-received
	var sent collector.ExportTraceServiceRequest
	must(t, proto.Unmarshal(body, &sent))
	about, spans := textsOf(sent.ResourceSpans[0].Resource.Attributes), sent.ResourceSpans[0].ScopeSpans[0].Spans
	if about["service.name"] != "sandboxes" || about["service.version"] != "1.2" || len(spans) != 2 || strings.Contains(string(body), "words") {
		t.Fatalf("got %v", &sent)
	}
	step, whole := spans[0], spans[1]
	if texts := textsOf(whole.Attributes); whole.Name != "GET /things/{id}" || whole.Kind != tracepb.Span_SPAN_KIND_SERVER ||
		fmt.Sprintf("%x %x", whole.TraceId, whole.ParentSpanId) != traceID+" "+parent || whole.Status.GetCode() != tracepb.Status_STATUS_CODE_UNSET ||
		texts["http.response.status_code"] != "418" || texts["caisson.team"] != "red" || whole.EndTimeUnixNano < step.EndTimeUnixNano {
		t.Errorf("the request's span is %v", whole)
	}
	if string(step.ParentSpanId) != string(whole.SpanId) || step.Status.GetCode() != tracepb.Status_STATUS_CODE_ERROR ||
		step.StartTimeUnixNano == 0 || textsOf(step.Attributes)["caisson.tier"] != "gvisor" {
		t.Errorf("the step's span is %v", step)
	}
}

func TestSettingsThatLeaveTracesOff(t *testing.T) {
	for setting, why := range map[string]string{
		otlpPrefix + "ENDPOINT=":                   "",
		"OTEL_SDK_DISABLED=TRUE":                   "",
		"OTEL_TRACES_EXPORTER=none":                "",
		"OTEL_TRACES_EXPORTER=zipkin":              "otlp or none",
		otlpPrefix + "PROTOCOL=grpc":               "http/protobuf",
		otlpPrefix + "TRACES_ENDPOINT=secret:4318": "must be like",
		otlpPrefix + "HEADERS=a=b,secret":          "item 2",
		otlpPrefix + "TIMEOUT=5s":                  "milliseconds",
		otlpPrefix + "CERTIFICATE=" + os.DevNull:   "no PEM",
	} {
		t.Run(setting, func(t *testing.T) {
			t.Setenv(otlpPrefix+"ENDPOINT", "http://127.0.0.1:1")
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
			tracer, stop, err := StartTraces("", quiet)
			stop()
			if said := fmt.Sprint(err); tracer != nil || (err == nil) != (why == "") || !strings.Contains(said, why) || strings.Contains(said, "secret") {
				t.Errorf("got %v, %v", tracer, err)
			}
		})
	}
}

func TestEventsAreCounted(t *testing.T) {
	m := NewMetrics()
	for _, event := range []audit.Event{
		{Action: "approval.answer", Details: audit.Details{"approve": true}},
		{Action: "approval.expire"},
		{Action: "egress.denied"},
		{Action: "egress.flood", Details: audit.Details{"denialsNotLogged": int64(40)}},
		{Action: "egress.close", Details: audit.Details{"sent": -1, "received": int64(7)}},
		{Action: "sandbox.end", Details: audit.Details{"cause": "alert:mining"}},
	} {
		m.Count(event)
	}
	families, err := m.Gather()
	must(t, err)
	got := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.Metric {
			name := family.GetName()
			for _, label := range metric.Label {
				name += " " + label.GetValue()
			}
			got[name] = metric.GetCounter().GetValue()
		}
	}
	for name, want := range map[string]float64{
		"approvals_total approved": 1, "approvals_total denied": 0, "approvals_total expired": 1, "egress_denials_total": 41,
		"egress_bytes_total sent": 0, "egress_bytes_total received": 7, "sandbox_ends_total alert": 1,
	} {
		if value, found := got["caisson_"+name]; !found || value != want {
			t.Errorf("%s is %v, not %v", name, value, want)
		}
	}
}

type noWriter struct{ header http.Header }

func (w noWriter) Header() http.Header       { return w.header }
func (noWriter) Write(p []byte) (int, error) { return len(p), nil }
func (noWriter) WriteHeader(int)             {}

// BenchmarkRequest sets what a request costs with traces off beside its bare route.
func BenchmarkRequest(b *testing.B) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /things/{id}", func(http.ResponseWriter, *http.Request) {})
	bare := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { ServeRoutes(mux, w, r) })
	for name, handler := range map[string]http.Handler{"bare": bare, "counted": Requests{NewMetrics(), nil, quiet}.Around(bare)} {
		b.Run(name, func(b *testing.B) {
			w, r := noWriter{http.Header{}}, httptest.NewRequest(http.MethodGet, "/things/1", nil)
			for b.Loop() {
				handler.ServeHTTP(w, r)
			}
		})
	}
}

func TestNoCallersPathBecomesALabel(t *testing.T) {
	mux, metrics := http.NewServeMux(), NewMetrics()
	mux.Handle("/things/{id}/{operation...}", http.NotFoundHandler())
	handler := Requests{metrics, nil, quiet}.Around(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { ServeRoutes(mux, w, r) }))
	for _, method := range []string{http.MethodGet, http.MethodConnect} {
		for _, path := range []string{"/things/chosen", "/things/chosen%ff", "/things//chosen/x"} {
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, path, nil))
		}
	}
	families, err := metrics.Gather()
	must(t, err)
	if all := fmt.Sprint(families); strings.Contains(all, "chosen") || !strings.Contains(all, "/things/{id}") {
		t.Errorf("got %s", all)
	}
}
