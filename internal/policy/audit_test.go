package policy

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestTheAuditKeyIsRead(t *testing.T) {
	p, err := Parse([]byte(`
version: 1
audit:
  retention: 90d
  max_size: 1GiB
  sinks: [{file: out/audit.jsonl}, {syslog: "tls://logs.example.com"}, {otlp: "https://otel.example.com", headers_file: headers}]
profiles: {standard: {await_sink: true}}
`))
	must(t, err)
	p.resolvePaths("/etc")
	want := []Sink{
		{FileSink, "/etc/out/audit.jsonl", "", false}, {SyslogSink, "tls://logs.example.com", "", false}, {OTLPSink, "https://otel.example.com", "/etc/headers", false},
	}
	if a := p.Audit; a.Retention != 90*24*time.Hour || a.MaxSize != GiB || !slices.Equal(a.Sinks, want) {
		t.Errorf("got %+v", a)
	}
	if !p.Current(Profile{Name: Standard}).AwaitSink || !Default().Current(Profile{Name: Standard, AwaitSink: true}).AwaitSink {
		t.Error("a sandbox that resumes does not await its sinks")
	}
}

func TestMistakesInTheAuditKeyAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"audit: {retention: 90}":                                                   "give a unit",
		"audit: {max_size: 10}":                                                    "outside the range",
		"audit: {sinks: [{file: /a, syslog: 'tcp://b'}]}":                          "exactly one",
		"audit: {sinks: [{file: /a}, {file: /a}]}":                                 "twice",
		"audit: {sinks: [{file: ~/a}]}":                                            "expected a path",
		"audit: {sinks: [{file: /a, headers_file: /b}]}":                           "only an otlp sink",
		"audit: {sinks: [{syslog: 'logs:514'}]}":                                   "expected tls://",
		"audit: {sinks: [{syslog: 'tcp://logs:99999'}]}":                           "expected tls://",
		"audit: {sinks: [{otlp: 'grpc://otel'}]}":                                  "expected a URL",
		"profiles: {strict: {await_sink: true}}":                                   "profiles.strict.await_sink needs a sink",
		"profiles: {a: {await_sink: true}}\naudit: {sinks: [{syslog: 'udp://b'}]}": "other than syslog over UDP",
	} {
		if _, err := Parse([]byte("version: 1\n" + text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
