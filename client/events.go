package client

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// A command's events come in the frames of the Connect protocol: a byte of
// flags, a length, and JSON.
const (
	endOfStream = 2
	maxFrame    = 16 << 20
)

var connectStatuses = map[string]int{
	"invalid_argument":    http.StatusBadRequest,
	"unauthenticated":     http.StatusUnauthorized,
	"permission_denied":   http.StatusForbidden,
	"not_found":           http.StatusNotFound,
	"already_exists":      http.StatusConflict,
	"failed_precondition": http.StatusConflict,
	"resource_exhausted":  http.StatusTooManyRequests,
	"unimplemented":       http.StatusNotImplemented,
	"unavailable":         http.StatusServiceUnavailable,
}

// frame has one of its fields set, or none for a keepalive.
type frame struct {
	Event struct {
		Start *struct{ PID int }
		Data  struct{ Stdout, Stderr, PTY []byte }
		End   *struct {
			ExitCode int
			Signal   Signal
			Limit    Limit
			Reason   string
		}
	}
	Error *struct {
		Code, Message string
		FromGuest     bool `json:"caissonFromGuest"`
	}
	last bool
}

func encodeFrame(message object) []byte {
	payload, _ := json.Marshal(message) // it holds only strings, numbers and their collections
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(payload))), payload...)
}

func readFrame(from io.Reader) (f frame, err error) {
	var head [5]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		return f, err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > maxFrame {
		return f, fmt.Errorf("the answer has a frame of %d bytes, so it is not Caisson's", size)
	}
	payload := make([]byte, size)
	if _, err := io.ReadFull(from, payload); err != nil {
		return f, err
	}
	f.last = head[0]&endOfStream != 0
	err = json.Unmarshal(payload, &f)
	return f, err
}

// failure returns the error that the frame ends its stream with, if any.
func (f frame) failure() error {
	switch {
	case f.Error == nil:
		return nil
	case f.Error.Code == "deadline_exceeded":
		return &ExitError{Code: -1, Signal: SIGKILL, Limit: LimitTime, Reason: "it reached its timeout"}
	}
	status := cmp.Or(connectStatuses[f.Error.Code], http.StatusInternalServerError)
	return &APIError{Status: status, Message: f.Error.Message, fromGuest: f.Error.FromGuest}
}
