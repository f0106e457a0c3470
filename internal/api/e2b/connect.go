package e2b

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
)

// The Connect protocol, in the JSON form that E2B's clients use.
const (
	StreamContentType = "application/connect+json"
	// EndOfStream flags the frame that closes a stream.
	EndOfStream = 2
)

var connectCodes = map[fault.Kind]string{
	fault.Invalid:         "invalid_argument",
	fault.Unauthenticated: "unauthenticated",
	fault.Forbidden:       "permission_denied",
	fault.NotFound:        "not_found",
	fault.Conflict:        "already_exists",
	fault.TooLarge:        "invalid_argument",
	fault.NoSpace:         "resource_exhausted",
	fault.Unsupported:     "unimplemented",
	fault.Busy:            "resource_exhausted",
	fault.Unavailable:     "unavailable",
	fault.Gone:            "unavailable",
}

// ConnectError is the body of a failed call, and part of a failed stream's last frame.
type ConnectError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// FromGuest is Caisson's own, and marks what the guest answered.
	FromGuest bool `json:"caissonFromGuest,omitempty"`
}

func (d door) connectError(r *http.Request, err error) *ConnectError {
	f := *d.Public(r, err)
	if ended, ok := errors.AsType[*node.EndedError](err); ok && (ended.Cause == node.Killed || ended.Cause == node.OutOfTime) {
		f.Message += "; the sandbox was killed or reached its end of life" // callers of E2B's SDKs look for these words
	}
	return &ConnectError{cmp.Or(connectCodes[f.Kind], "internal"), f.Message, f.FromGuest || f.Kind == fault.Guest}
}

// Frame returns value as one frame of a stream.
func Frame(flags byte, value any) []byte {
	payload, _ := json.Marshal(value) // the API's own types always encode
	return append(binary.BigEndian.AppendUint32(append(make([]byte, 0, 5+len(payload)), flags), uint32(len(payload))), payload...)
}

// ReadFrame returns a stream's next frame, or io.EOF between frames.
func ReadFrame(from io.Reader) (flags byte, payload []byte, err error) {
	var head [5]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		if errors.Is(err, io.EOF) {
			return 0, nil, io.EOF
		}
		return 0, nil, fault.New(fault.Invalid, "the stream ends inside a frame")
	}
	size := int64(binary.BigEndian.Uint32(head[1:]))
	if size > int64(maxCallBody) {
		return 0, nil, fault.New(fault.TooLarge, "a frame is larger than %v, or the body is not a Connect stream", maxCallBody)
	}
	if payload, err = io.ReadAll(io.LimitReader(from, size)); err != nil || int64(len(payload)) < size {
		return 0, nil, fault.New(fault.Invalid, "the stream ends inside a frame")
	}
	return head[0], payload, nil
}

func readMessage(from io.Reader, into any) error {
	flags, payload, err := ReadFrame(from)
	if err != nil {
		return err
	}
	if flags != 0 {
		return fault.New(fault.Unsupported, "compressed frames are not supported")
	}
	return httpio.DecodeJSON(payload, into)
}

func checkEncoding(r *http.Request) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind == "application/proto" || kind == "application/connect+proto" {
		return fault.New(fault.Unsupported, "binary protobuf is not supported: use the JSON encoding")
	}
	return nil
}

// writeUnaryError answers as E2B's proxy does for a sandbox that is gone, and
// else as its daemon does.
func (d door) writeUnaryError(w http.ResponseWriter, r *http.Request, err error) {
	if fault.Is(err, fault.Gone) {
		d.WriteError(w, r, err)
		return
	}
	f := d.Public(r, err)
	httpio.WriteJSON(w, httpio.Status(w, f), d.connectError(r, f))
}

// writeStreamError answers a streaming call that fails before its first frame.
func (d door) writeStreamError(w http.ResponseWriter, r *http.Request, err error) {
	if fault.Is(err, fault.Gone) || fault.Is(err, fault.TooLarge) {
		d.WriteError(w, r, err)
		return
	}
	w.Header().Set("Content-Type", StreamContentType)
	_, _ = w.Write(endFrame(d.connectError(r, err))) // the client has gone
}

func endFrame(failure *ConnectError) []byte {
	return Frame(EndOfStream, struct {
		Error *ConnectError `json:"error,omitempty"`
	}{failure})
}

// unary wraps a call with one request and one answer.
func unary[Request any](d door, route func(r *http.Request, guest *control.Guest, request Request) (any, error)) http.HandlerFunc {
	return d.inSandbox(d.writeUnaryError, func(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
		var request Request
		if err := cmp.Or(checkEncoding(r), httpio.ReadJSON(w, r, maxCallBody, &request)); err != nil {
			return err
		}
		answer, err := route(r, guest, request)
		if err == nil {
			httpio.WriteJSON(w, http.StatusOK, answer)
		}
		return err
	})
}

// userOf returns the guest user that a call names, or "" for the default.
func userOf(r *http.Request) string {
	name, _, _ := r.BasicAuth()
	return cmp.Or(r.URL.Query().Get("username"), name)
}
