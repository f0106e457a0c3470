package gateway

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
)

// MaxMessage is the size of the largest message, in either direction.
const MaxMessage = 16 << 20

// The codes of errors.
const (
	CodeParse          = -32700
	CodeInvalidRequest = -32600
	codeNoMethod       = -32601
	codeInvalidParams  = -32602
	CodeInternal       = -32603
	codeNoResource     = -32002
	codeVisitURL       = -32042
	codeNoVersion      = -32022
	// codeRefused is the gateway's own, from the range that JSON-RPC leaves to applications.
	codeRefused = -31000
)

// ErrTooLarge is for a message that was skipped.
var ErrTooLarge = errors.New("a message is at most 16MiB")

// Conn carries one JSON-RPC message with each call. A message has no line break, and is the receiver's to keep.
type Conn interface {
	Read() ([]byte, error)
	Write(message []byte) error
	Close() error
}

// Message is a request, a notification or a response. What it holds stays raw, so that no unknown field is lost.
type Message struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id,omitzero"`
	Method  string         `json:"method,omitzero"`
	Params  jsontext.Value `json:"params,omitzero"`
	Result  jsontext.Value `json:"result,omitzero"`
	Error   jsontext.Value `json:"error,omitzero"`
}

// A string that JavaScript has cut in mid-character is common, and harmless. A name that stands twice is
// refused, since the gateway and the receiver could each take another of its values.
func decode(value []byte, into any) error {
	return json.Unmarshal(value, into, jsontext.AllowInvalidUTF8(true))
}

func encode(value any) jsontext.Value {
	encoded, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true), json.Deterministic(true)) // all of it has been decoded, or is ours
	return encoded
}

// Parse reads a message. With an error, it has the ID and the method if those could be read.
func Parse(line []byte) (m Message, err error) {
	if err = decode(line, &m); err != nil {
		m = Message{}
		_ = json.Unmarshal(line, &m, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	}
	if kind := m.ID.Kind(); kind != '"' && kind != '0' || len(m.ID) > 1024 {
		if m.ID != nil && m.Method != "" {
			err = errors.New("its id is neither a string nor a number")
		}
		m.ID = nil
	}
	if m.Error.Kind() == 'n' {
		m.Error = nil
	}
	if err == nil && (m.Version != "2.0" || m.Method == "" && m.Result == nil && m.Error == nil) {
		err = errors.New("it is no message of JSON-RPC 2.0")
	}
	return m, err
}

// IsRequest reports whether it wants an answer.
func (m Message) IsRequest() bool { return m.Method != "" && m.ID != nil }

// Encode returns its line, without the line break.
func (m Message) Encode() []byte {
	m.Version = "2.0"
	return encode(m)
}

// Key is the same for every spelling of an ID or a token.
func Key(id jsontext.Value) string {
	if id.Kind() == '"' {
		return `"` + text(id)
	}
	return string(id)
}

// Failure returns a response without its ID.
func Failure(code int, format string, args ...any) Message {
	return Message{Error: encode(map[string]any{"code": code, "message": fmt.Sprintf(format, args...)})}
}

// To gives a response its ID, which is null if the request's is not known.
func (m Message) To(id jsontext.Value) Message {
	if m.ID = id; id == nil {
		m.ID = jsontext.Value("null")
	}
	return m
}

func success(result any) Message { return Message{Result: encode(result)} }

// object is a JSON object, one level deep.
type object map[string]jsontext.Value

// objectOf returns an empty one for anything else.
func objectOf(value jsontext.Value) object {
	var fields object
	if decode(value, &fields) != nil || fields == nil {
		return object{}
	}
	return fields
}

// text returns "" for anything but a string.
func text(value jsontext.Value) string {
	unquoted, _ := jsontext.AppendUnquote(nil, value)
	return string(unquoted)
}

// Field returns what lies at a path of names in a value, or nil.
func Field(value jsontext.Value, path ...string) jsontext.Value {
	for _, name := range path {
		value = objectOf(value)[name]
	}
	return value
}

// Text is Field for a string.
func Text(value jsontext.Value, path ...string) string { return text(Field(value, path...)) }

func itemsOf(value jsontext.Value) (items []jsontext.Value) {
	_ = decode(value, &items) // anything else has none
	return items
}

// ReadLine returns the next line that is not blank. One that is too long is skipped, with ErrTooLarge.
func ReadLine(from *bufio.Reader, limit int) ([]byte, error) {
	var line []byte
	for size := 0; ; {
		part, err := from.ReadSlice('\n')
		if size += len(part); size <= limit+2 {
			line = append(line, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case size > limit+2:
			return nil, ErrTooLarge
		case len(bytes.TrimSpace(line)) > 0:
			return bytes.TrimSpace(line), nil
		case err != nil:
			return nil, err
		default:
			line, size = line[:0], 0
		}
	}
}
