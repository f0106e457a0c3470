package policy

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// The kinds of sink.
const (
	FileSink   = "file"
	SyslogSink = "syslog"
	OTLPSink   = "otlp"
)

const maxSinks = 8

// Audit is the policy's audit key. The zero value keeps all, and sends nothing.
type Audit struct {
	Retention time.Duration
	MaxSize   Size
	Sinks     []Sink
}

// Sink is a place outside the data directory that gets every record.
type Sink struct {
	Kind string
	// Target is a file's path, or a URL.
	Target string
	// HeadersFile has the headers of an OTLP sink's requests.
	HeadersFile string
	// MakeFolder has a file sink's folder made at the start. Otherwise a missing one is waited for, as a mount may be.
	MakeFolder bool
}

// Confirms reports whether it can be known that the sink has a record.
func (s Sink) Confirms() bool {
	target, _ := url.Parse(s.Target) // a syslog's has been checked
	return s.Kind != SyslogSink || target.Scheme != "udp"
}

func (a *Audit) reader() reader {
	return fields(map[string]reader{
		"retention": scalar(&a.Retention, func(text string) (time.Duration, error) {
			if text == "forever" {
				return 0, nil
			}
			// Elsewhere a bare number is seconds, which here would delete the log of one who meant days.
			if _, err := strconv.ParseFloat(text, 64); err == nil {
				return 0, errors.New(`give a unit, as in 90d, or "forever"`)
			}
			return bounds[time.Duration]{time.Second, 100 * 365 * 24 * time.Hour}.parse(ParseDuration)(text)
		}),
		"max_size": scalar(&a.MaxSize, bounds[Size]{64 * KiB, 1024 * TiB}.parse(ParseSize)),
		"sinks":    a.readSinks,
	})
}

func (a *Audit) readSinks(v value) error {
	items, err := v.items()
	if len(items) > maxSinks {
		return v.errorf("there can be at most %d", maxSinks)
	}
	a.Sinks = nil
	for _, item := range items {
		var sink Sink
		kinds := 0
		target := func(kind string, parse func(string) (string, error)) reader {
			return func(v value) error {
				sink.Kind, kinds = kind, kinds+1
				return scalar(&sink.Target, parse)(v)
			}
		}
		switch err := fields(map[string]reader{
			FileSink: target(FileSink, filePath), SyslogSink: target(SyslogSink, parseSyslog), OTLPSink: target(OTLPSink, urlWith("https", "http")),
			"headers_file": scalar(&sink.HeadersFile, filePath), "make_folder": scalar(&sink.MakeFolder, boolean),
		})(item); {
		case err != nil:
			return err
		case kinds != 1:
			return item.errorf("a sink has exactly one of the keys file, syslog and otlp: start each with a dash")
		case sink.HeadersFile != "" && sink.Kind != OTLPSink:
			return item.errorf("only an otlp sink has a headers_file")
		case sink.MakeFolder && sink.Kind != FileSink:
			return item.errorf("only a file sink has make_folder")
		case slices.ContainsFunc(a.Sinks, func(other Sink) bool { return other.Target == sink.Target }):
			return item.errorf("this sink is listed twice")
		}
		a.Sinks = append(a.Sinks, sink)
	}
	return err
}

func parseSyslog(text string) (string, error) {
	if target, err := url.Parse(text); err == nil && target.User == nil {
		port, badPort := strconv.ParseUint(target.Port(), 10, 16)
		hasAddress := target.Hostname() != "" && (target.Port() == "" || badPort == nil && port > 0) && len(target.Path) <= 1
		if hasAddress && slices.Contains([]string{"tcp", "tls", "udp"}, target.Scheme) || target.Scheme == "unix" && target.Host == "" && len(target.Path) > 1 {
			return text, nil
		}
	}
	return "", errors.New("expected tls://HOST:PORT, tcp://HOST:PORT, udp://HOST:PORT or unix:///PATH")
}

// checkSinks refuses a profile that would wait for nothing.
func (p *Policy) checkSinks() error {
	for _, profile := range p.Profiles() {
		if profile.AwaitSink && !slices.ContainsFunc(p.Audit.Sinks, Sink.Confirms) {
			return errors.New("profiles." + profile.Name + ".await_sink needs a sink in audit.sinks, other than syslog over UDP")
		}
	}
	return nil
}
