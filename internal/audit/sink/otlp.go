package sink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caisson-sandbox/caisson/internal/otlp"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// toOTLP posts OpenTelemetry logs.
func toOTLP(config policy.Sink, network Network) (sender, error) {
	at, err := url.Parse(config.Target)
	if err != nil {
		return nil, errors.New("its address is no URL")
	}
	if at.Path == "" || at.Path == "/" {
		at.Path = "/v1/logs"
	}
	if _, err := readHeaders(config.HeadersFile); err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // it can be left out
	return func(ctx context.Context, batch []message) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, at.String(), bytes.NewReader(encodeLogs(host, batch)))
		if err != nil {
			return errors.New("its address is no URL")
		}
		// Each time, so that a token can be replaced.
		if request.Header, err = readHeaders(config.HeadersFile); err != nil {
			return err
		}
		return otlp.Post(network.HTTP(), request)
	}, nil
}

func readHeaders(path string) (http.Header, error) {
	header := http.Header{}
	if path == "" {
		return header, nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading its headers_file: %w", withoutPath(err))
	}
	for i, line := range strings.Split(strings.TrimPrefix(string(content), "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, value, ok := strings.Cut(line, ":")
		if name, value = strings.TrimSpace(name), strings.TrimSpace(value); !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf(`line %d of its headers_file is not "Name: value"`, i+1)
		}
		header.Add(name, value)
	}
	return header, nil
}

// The fields of a LogRecord.
const (
	recordTime         = 1
	recordSeverity     = 2
	recordBody         = 5
	recordAttributes   = 6
	recordObservedTime = 11
	recordEventName    = 12

	severityInfo = 9
)

// encodeLogs returns an ExportLogsServiceRequest.
func encodeLogs(host string, batch []message) []byte {
	scopeLogs, now := otlp.Message{}.Bytes(1, otlp.Message{}.Text(1, "caisson.audit")), time.Now()
	for _, m := range batch {
		event := m.event
		record := otlp.Message{}.Time(recordTime, event.Time).Time(recordObservedTime, now).Varint(recordSeverity, severityInfo).
			Text(recordEventName, "caisson."+event.Action).Bytes(recordBody, otlp.Message{}.Text(1, string(m.json))).
			Attribute(recordAttributes, "caisson.action", event.Action).Attribute(recordAttributes, "caisson.source", string(event.Source)).
			Attribute(recordAttributes, "caisson.team", event.Team).Attribute(recordAttributes, "caisson.principal", event.Principal).
			Attribute(recordAttributes, "caisson.sandbox", event.Sandbox)
		if event.Index >= 0 {
			record = record.IntAttribute(recordAttributes, "caisson.index", event.Index)
		}
		scopeLogs = scopeLogs.Bytes(2, record)
	}
	resource := otlp.Message{}.Attribute(1, "service.name", "caisson").Attribute(1, "host.name", host)
	return otlp.Message{}.Bytes(1, otlp.Message{}.Bytes(1, resource).Bytes(2, scopeLogs))
}
