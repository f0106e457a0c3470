package sink

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leodido/go-syslog/v4"
	"github.com/leodido/go-syslog/v4/octetcounting"
	"github.com/leodido/go-syslog/v4/rfc5424"
	collector "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

var must = testmain.Must

// world is a log, and what a receiver has had of it.
type world struct {
	*testing.T
	log     *audit.Recorder
	network Network

	mu       sync.Mutex
	received []string
}

func newWorld(t *testing.T) *world {
	log, err := audit.Open(t.TempDir(), audit.Options{Key: func(generate func() ([]byte, error)) ([]byte, error) { return generate() }})
	must(t, err)
	t.Cleanup(func() { log.Close() })
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return &world{T: t, log: log, network: Network{HTTP: func() *http.Client { return client }}}
}

func (w *world) start(sinks ...policy.Sink) *Set {
	set, err := Start(w.log, sinks, w.network, slog.New(slog.DiscardHandler))
	must(w.T, err)
	w.Cleanup(func() { _ = set.Close(w.Context()) })
	return set
}

func (w *world) record(count, size int) int64 {
	for range count {
		must(w.T, w.log.Record(audit.Event{Action: "cell.start", Sandbox: "box", Details: audit.Details{"code": "é\n" + strings.Repeat("x", size)}}))
	}
	checkpoint, err := w.log.Seal(w.Context())
	must(w.T, err)
	return checkpoint.Size
}

func (w *world) await(set *Set, end int64) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
	defer cancel()
	if err := set.until(ctx, func(s *shipper) bool { return s.status.Delivered >= end }); err != nil {
		w.Fatalf("%v: %+v", err, set.Statuses())
	}
}

func (w *world) awaitFailure(set *Set, want string) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
	defer cancel()
	if err := set.until(ctx, func(s *shipper) bool { return s.status.Error != "" && strings.Contains(s.status.Error, want) }); err != nil {
		w.Fatalf("want %q: %+v", want, set.Statuses())
	}
}

func (w *world) receive(text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.received = append(w.received, text)
}

// expectAll wants every record once, in order and byte for byte, and last a checkpoint of them all.
func (w *world) expectAll() {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	log, err := os.ReadFile(filepath.Join(w.log.Dir(), "events.jsonl"))
	must(w.T, err)
	var want []string
	for line := range bytes.Lines(log) {
		want = append(want, fmt.Sprintf(`{"index":%d,"event":%s}`, len(want), bytes.TrimSpace(line)))
	}
	got := slices.DeleteFunc(slices.Clone(w.received), func(text string) bool { return strings.HasPrefix(text, `{"size":`) })
	if !slices.Equal(got, want) {
		w.Fatalf("it has %d records of %d: %.300q", len(got), len(want), got)
	}
	var last audit.Checkpoint
	must(w.T, json.Unmarshal([]byte(w.received[len(w.received)-1]), &last))
	if verdict, err := audit.VerifyLog(w.Context(), w.log.Dir(), audit.Trust{Checkpoint: last.Note}); err != nil || len(verdict.Problems) > 0 || verdict.OutsideSize != int64(len(want)) {
		w.Fatalf("its checkpoint gives %+v, %v", verdict, err)
	}
}

func TestAFileGetsEachRecordOnceThroughAnOutageARestartAndTwoSenders(t *testing.T) {
	w, folder := newWorld(t), filepath.Join(t.TempDir(), "mounted later")
	config := policy.Sink{Kind: policy.FileSink, Target: filepath.Join(folder, "sink.jsonl")}
	w.record(2*maxBatchRecords+1, 1)
	set := w.start(config)
	w.awaitFailure(set, "no such file")
	if err := set.Close(t.Context()); err == nil {
		t.Error("a sink that lacks records passed for one that has them")
	}

	must(t, os.Mkdir(folder, 0o700))
	must(t, os.WriteFile(config.Target, []byte(`{"torn`), 0o600))
	set, other := w.start(config), w.start(config)
	end := w.record(3, maxBatchBytes/2)
	w.await(set, end)
	w.await(other, end)
	must(t, other.Close(t.Context()))
	must(t, w.log.Record(audit.Event{Action: "last"}))
	must(t, set.Close(t.Context()))
	content, err := os.ReadFile(config.Target)
	must(t, err)
	w.received = strings.Split(strings.TrimSpace(string(content)), "\n")[1:]
	w.expectAll()
}

func TestASinkCannotFeedTheLog(t *testing.T) {
	w := newWorld(t)
	if _, err := Start(w.log, []policy.Sink{{Kind: policy.FileSink, Target: filepath.Join(w.log.Dir(), "events.jsonl")}}, w.network, nil); err == nil {
		t.Error("the log was taken for its own sink")
	}
}

func (w *world) receiveSyslog(parsed syslog.Message, err error) {
	m, ok := parsed.(*rfc5424.SyslogMessage)
	if err != nil || !ok || *m.Appname != "caisson" || *m.Facility != 13 || m.Timestamp == nil || *m.MsgID != "cell.start" && *m.MsgID != checkpointAction {
		w.Errorf("got %+v, %v", parsed, err)
		return
	}
	w.receive(*m.Message)
}

func TestSyslogOverAStreamCountsOnlyWhatTheReceiverHasRead(t *testing.T) {
	for _, scheme := range []string{"tcp", "tls"} {
		w := newWorld(t)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		if scheme == "tls" {
			certified := httptest.NewTLSServer(nil)
			certified.Close()
			listener = tls.NewListener(listener, &tls.Config{Certificates: certified.TLS.Certificates})
			w.network.TLS = func(name string) *tls.Config {
				return &tls.Config{ServerName: name, RootCAs: certified.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
			}
		}
		var reading atomic.Bool
		var serving sync.WaitGroup
		serving.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				if reading.Load() {
					parser := octetcounting.NewParser(syslog.WithMaxMessageLength(1<<20), syslog.WithListener(func(r *syslog.Result) { w.receiveSyslog(r.Message, r.Error) }))
					parser.Parse(conn)
				}
				conn.Close()
			}
		})
		end := w.record(5, 20_000)
		set := w.start(policy.Sink{Kind: policy.SyslogSink, Target: scheme + "://" + listener.Addr().String()})
		w.awaitFailure(set, "")
		reading.Store(true)
		w.await(set, end)
		listener.Close()
		serving.Wait()
		w.expectAll()
	}
}

func TestSyslogInDatagrams(t *testing.T) {
	for scheme, at := range map[string][2]string{"udp": {"udp", "127.0.0.1:0"}, "unix": {"unixgram", filepath.Join(t.TempDir(), "log")}} {
		w := newWorld(t)
		conn, err := net.ListenPacket(at[0], at[1])
		must(t, err)
		defer conn.Close()
		w.record(3, 10)
		w.start(policy.Sink{Kind: policy.SyslogSink, Target: scheme + "://" + conn.LocalAddr().String()})
		must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		for range 4 {
			datagram := make([]byte, 4096)
			n, _, err := conn.ReadFrom(datagram)
			must(t, err)
			w.receiveSyslog(rfc5424.NewParser().Parse(datagram[:n]))
		}
		w.expectAll()
	}
}

func TestOTLPIsWhatTheProtocolsOwnDecoderReads(t *testing.T) {
	w := newWorld(t)
	var stage atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var request collector.ExportLogsServiceRequest
		if err := protobuf.Unmarshal(body, &request); err != nil || r.URL.Path != "/v1/logs" || r.Header.Get("Content-Type") != "application/x-protobuf" || r.Header.Get("X-Scope") != "a: b" {
			t.Errorf("got %v at %s with %v", err, r.URL, r.Header)
			return
		}
		switch stage.Load() {
		case 0:
			answer.WriteHeader(http.StatusServiceUnavailable)
			return
		case 1:
			encoded, _ := protobuf.Marshal(&collector.ExportLogsServiceResponse{PartialSuccess: &collector.ExportLogsPartialSuccess{RejectedLogRecords: 2}})
			_, _ = answer.Write(encoded)
			return
		}
		resource := request.ResourceLogs[0]
		for i, record := range resource.ScopeLogs[0].LogRecords {
			w.receive(record.Body.GetStringValue())
			attributes := map[string]string{}
			for _, one := range append(record.Attributes, resource.Resource.Attributes...) {
				attributes[one.Key] = one.Value.GetStringValue() + fmt.Sprint(one.Value.GetIntValue())
			}
			if i == 2 && (attributes["caisson.index"] != "2" || attributes["caisson.sandbox"] != "box0" || attributes["service.name"] != "caisson0" ||
				record.EventName != "caisson.cell.start" || time.Since(time.Unix(0, int64(record.TimeUnixNano))).Abs() > time.Hour ||
				record.SeverityNumber.String() != "SEVERITY_NUMBER_INFO" || len(record.ProtoReflect().GetUnknown()) > 0) {
				t.Errorf("got %v", record)
			}
		}
	}))
	defer server.Close()
	headers := filepath.Join(t.TempDir(), "headers")
	must(t, os.WriteFile(headers, []byte("\ufeff# ours\r\nX-Scope: a: b\r\n"), 0o600))
	end := w.record(4, 10)
	set := w.start(policy.Sink{Kind: policy.OTLPSink, Target: server.URL, HeadersFile: headers})
	for _, failure := range []string{"status 503", "rejected 2 records"} {
		w.awaitFailure(set, failure)
		stage.Add(1)
	}
	w.await(set, end)
	w.expectAll()
}
