package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	refusedAction = "audit.refused"
	maxAction     = 64
	maxField      = 1024
	// maxSkew is how far ahead a worker's clock is believed. A later time would keep a segment from expiring.
	maxSkew = time.Minute
)

// Sender is the worker that a batch is from. It may have been broken into.
type Sender struct {
	Name string
	// Check may change an event. A fault that is Forbidden, Invalid or NotFound refuses it for good,
	// and any other error fails the batch. It is not shown the log's own events.
	Check func(*Event) error
}

func (b Batch) check() error {
	size, last := 0, int64(0)
	for _, line := range b.Lines {
		if line.Sequence <= last {
			return fault.New(fault.Invalid, "the sequence numbers of a batch of audit records must rise")
		}
		size, last = size+len(line.Event), line.Sequence
	}
	if size > MaxBatchBytes || len(b.Lines) > maxBatchLines {
		return fault.New(fault.TooLarge, "a batch of audit records has at most %d lines and %d bytes", maxBatchLines, MaxBatchBytes)
	}
	return nil
}

// admit returns the line to store in place of one that was sent: the event as we spell it, or a record of its refusal.
func (from Sender) admit(sent Line) (Line, error) {
	line, err := from.respell(sent.Event)
	if why, known := fault.As(err); known && slices.Contains([]fault.Kind{fault.Forbidden, fault.Invalid, fault.NotFound}, why.Kind) {
		// Nothing of the line is kept, since it has not been scrubbed.
		details := Details{"sequence": sent.Sequence, "bytes": len(sent.Event), "reason": fmt.Sprintf("%.256s", why.Message)}
		line, err = Event{Action: refusedAction, Worker: from.Name, Details: details}.encode(time.Now())
	}
	return Line{sent.Sequence, line}, err
}

func (from Sender) respell(line []byte) ([]byte, error) {
	sent, err := parseSent(line)
	switch {
	case err != nil:
	case sent.Action == outageAction:
		sent.Event, err = parseOutage(line)
	case strings.HasPrefix(sent.Action+".", "audit."): // verifying believes those
		err = fault.New(fault.Forbidden, "its action is one of the log's own")
	default:
		err = from.Check(&sent.Event)
	}
	if err != nil {
		return nil, err
	}
	if now := time.Now(); sent.Time.After(now.Add(maxSkew)) {
		sent.Time = now
	}
	sent.Worker = from.Name
	// Masks and escapes may have lengthened it.
	if line, err = sent.encode(sent.Time); err != nil || len(line) > 2*maxSentLine {
		return nil, fault.New(fault.Invalid, "it is too long")
	}
	return line, nil
}

func parseSent(line []byte) (sent timed, err error) {
	if len(line) > maxSentLine {
		return sent, fault.New(fault.Invalid, "it is too long")
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	switch {
	case decoder.Decode(&sent) != nil || decoder.InputOffset() != int64(len(line)):
		err = fault.New(fault.Invalid, "it is not an event")
	case sent.Version != formatVersion:
		err = fault.New(fault.Invalid, "its version is not %d", formatVersion)
	case sent.Time.Unix() <= 0:
		err = fault.New(fault.Invalid, "it has no time")
	case sent.Action == "" || len(sent.Action) > maxAction || strings.Trim(sent.Action, "abcdefghijklmnopqrstuvwxyz0123456789_.") != "":
		err = fault.New(fault.Invalid, "its action is not the name of one")
	case sent.Source != Host && sent.Source != Guest && sent.Source != Kernel:
		err = fault.New(fault.Invalid, "its source is unknown")
	case sent.Worker != "":
		err = fault.New(fault.Invalid, "it names a worker")
	case max(len(sent.Team), len(sent.Principal), len(sent.Key), len(sent.Sandbox), len(sent.Policy), len(sent.Image)) > maxField:
		err = fault.New(fault.Invalid, "a field is longer than %d bytes", maxField)
	}
	return sent, err
}

// parseOutage keeps only the counts.
func parseOutage(line []byte) (Event, error) {
	var sent struct {
		Details struct{ Refused, Dropped int }
	}
	if json.Unmarshal(line, &sent) != nil {
		return Event{}, fault.New(fault.Invalid, "its counts are not numbers")
	}
	return outageEvent(sent.Details.Refused, sent.Details.Dropped), nil
}
