// Package otlp encodes and posts OpenTelemetry's protocol over HTTP.
//
// The few messages are written by hand, since the generated ones register
// themselves at every start of the program, and the stock exporters bring gRPC.
package otlp

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/caisson-sandbox/caisson/internal/dial"
)

// Message is a protobuf message that is being encoded. Each method appends a field.
type Message []byte

// Bytes appends bytes, or a message.
func (m Message) Bytes(number protowire.Number, value []byte) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, number, protowire.BytesType), value)
}

// Text appends a string, made valid.
func (m Message) Text(number protowire.Number, value string) Message {
	return m.Bytes(number, []byte(strings.ToValidUTF8(value, "\ufffd")))
}

// Varint appends a whole number.
func (m Message) Varint(number protowire.Number, value int64) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, number, protowire.VarintType), uint64(value))
}

// Time appends a time, unless it is zero.
func (m Message) Time(number protowire.Number, value time.Time) Message {
	if value.Unix() <= 0 {
		return m
	}
	return protowire.AppendFixed64(protowire.AppendTag(m, number, protowire.Fixed64Type), uint64(value.UnixNano()))
}

// Attribute appends a KeyValue of a text, unless that is empty.
func (m Message) Attribute(number protowire.Number, key, value string) Message {
	if value == "" {
		return m
	}
	return m.Bytes(number, Message{}.Text(1, key).Bytes(2, Message{}.Text(1, value)))
}

// IntAttribute appends a KeyValue of a whole number.
func (m Message) IntAttribute(number protowire.Number, key string, value int64) Message {
	return m.Bytes(number, Message{}.Text(1, key).Bytes(2, Message{}.Varint(3, value)))
}

// ErrUnreached is wrapped by the error of a request that got no answer.
var ErrUnreached = errors.New("it was not reached")

// StatusError is a receiver's refusal.
type StatusError int

func (s StatusError) Error() string { return fmt.Sprintf("it answered with status %d", int(s)) }

// Post returns nil only if the receiver has taken all of a request. Its errors hold no URL, which is often a credential.
func Post(client *http.Client, request *http.Request) error {
	request.Header.Set("Content-Type", "application/x-protobuf")
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("%w: %s", ErrUnreached, dial.Explain(err))
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return StatusError(response.StatusCode)
	}
	answer, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if err != nil {
		return errors.New(dial.Explain(err))
	}
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") && len(answer) > 0 {
		return errors.New("it answered with a web page, and so is no OTLP receiver")
	}
	// Each kind of answer has partial_success first, and in it the count of what was rejected.
	partial, _ := protowire.ConsumeBytes(field(answer, 1, protowire.BytesType))
	if rejected, _ := protowire.ConsumeVarint(field(partial, 1, protowire.VarintType)); rejected > 0 {
		return fmt.Errorf("it rejected %d records of a batch", rejected)
	}
	return nil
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
