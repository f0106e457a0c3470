package sink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const protobufType = "application/x-protobuf"

// toOTLP posts OpenTelemetry logs as protobuf. The few messages are encoded
// here, since the generated ones register themselves at every start of the program.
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
		request.Header.Set("Content-Type", protobufType)
		response, err := network.HTTP().Do(request)
		if err != nil {
			return errors.New(dial.Explain(err))
		}
		defer response.Body.Close()
		if response.StatusCode/100 != 2 {
			return fmt.Errorf("it answered with status %d", response.StatusCode)
		}
		answer, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
		if err != nil {
			return errors.New(dial.Explain(err))
		}
		if strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") && len(answer) > 0 {
			return errors.New("it answered with a web page, and so is no OTLP receiver")
		}
		// ExportLogsServiceResponse.partial_success.rejected_log_records
		partial, _ := protowire.ConsumeBytes(field(answer, 1, protowire.BytesType))
		if rejected, _ := protowire.ConsumeVarint(field(partial, 1, protowire.VarintType)); rejected > 0 {
			return fmt.Errorf("it rejected %d records of a batch", rejected)
		}
		return nil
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

// field returns the encoded value of a message's field, or nil.
func field(encoded []byte, number protowire.Number, kind protowire.Type) []byte {
	for len(encoded) > 0 {
		found, foundKind, size := protowire.ConsumeField(encoded)
		if size < 0 {
			break
		}
		if found == number && foundKind == kind {
			_, _, tag := protowire.ConsumeTag(encoded)
			return encoded[tag:size]
		}
		encoded = encoded[size:]
	}
	return nil
}

// proto is a message that is being encoded.
type proto []byte

func (p proto) bytes(number protowire.Number, value []byte) proto {
	return protowire.AppendBytes(protowire.AppendTag(p, number, protowire.BytesType), value)
}

func (p proto) text(number protowire.Number, value string) proto {
	return p.bytes(number, []byte(strings.ToValidUTF8(value, "\ufffd")))
}

func (p proto) varint(number protowire.Number, value int64) proto {
	return protowire.AppendVarint(protowire.AppendTag(p, number, protowire.VarintType), uint64(value))
}

func (p proto) time(number protowire.Number, value time.Time) proto {
	if value.Unix() <= 0 {
		return p
	}
	return protowire.AppendFixed64(protowire.AppendTag(p, number, protowire.Fixed64Type), uint64(value.UnixNano()))
}

// attribute adds a KeyValue of a text, unless that is empty.
func (p proto) attribute(number protowire.Number, key, value string) proto {
	if value == "" {
		return p
	}
	return p.bytes(number, proto{}.text(1, key).bytes(2, proto{}.text(1, value)))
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
	scopeLogs, now := proto{}.bytes(1, proto{}.text(1, "caisson.audit")), time.Now()
	for _, m := range batch {
		event := m.event
		record := proto{}.time(recordTime, event.Time).time(recordObservedTime, now).varint(recordSeverity, severityInfo).
			text(recordEventName, "caisson."+event.Action).bytes(recordBody, proto{}.text(1, string(m.json))).
			attribute(recordAttributes, "caisson.action", event.Action).attribute(recordAttributes, "caisson.source", string(event.Source)).
			attribute(recordAttributes, "caisson.team", event.Team).attribute(recordAttributes, "caisson.principal", event.Principal).
			attribute(recordAttributes, "caisson.sandbox", event.Sandbox)
		if event.Index >= 0 {
			record = record.bytes(recordAttributes, proto{}.text(1, "caisson.index").bytes(2, proto{}.varint(3, event.Index)))
		}
		scopeLogs = scopeLogs.bytes(2, record)
	}
	resource := proto{}.attribute(1, "service.name", "caisson").attribute(1, "host.name", host)
	return proto{}.bytes(1, proto{}.bytes(1, resource).bytes(2, scopeLogs))
}
