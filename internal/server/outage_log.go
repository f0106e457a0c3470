package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// outageLines is how many lines with one message are logged in each outageWindow.
const outageLines, outageWindow = 20, time.Minute

// limitOutages bounds the lines about a database or a storage that is away, which every call and every retry would add to.
func limitOutages(log *slog.Logger) *slog.Logger {
	return slog.New(outageHandler{log.Handler(), &outageTally{byMessage: map[string]outageCount{}}})
}

type outageHandler struct {
	slog.Handler
	tally *outageTally
}

func (h outageHandler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level < slog.LevelWarn || !tellsOfOutage(record) {
		return h.Handler.Handle(ctx, record)
	}
	logged, leftOut := h.tally.count(record.Message, record.Time)
	if !logged {
		return nil
	}
	if leftOut > 0 {
		record = record.Clone()
		record.AddAttrs(slog.Int("left_out", leftOut))
	}
	return h.Handler.Handle(ctx, record)
}

func (h outageHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return outageHandler{h.Handler.WithAttrs(attrs), h.tally}
}

func (h outageHandler) WithGroup(name string) slog.Handler {
	return outageHandler{h.Handler.WithGroup(name), h.tally}
}

// tellsOfOutage is false for a line with a reference, which a caller has been told to look for.
func tellsOfOutage(record slog.Record) (outage bool) {
	for attr := range record.Attrs {
		if attr.Key == "reference" {
			return false
		}
		if err, ok := attr.Value.Any().(error); ok && (fault.Is(err, fault.Unavailable) || errors.Is(err, context.DeadlineExceeded)) {
			outage = true
		}
	}
	return outage
}

type outageTally struct {
	mu        sync.Mutex // guards byMessage
	byMessage map[string]outageCount
}

type outageCount struct {
	since time.Time
	lines int
}

// count says whether a line is to be logged, and how many like it were not since the last that was.
func (t *outageTally) count(message string, at time.Time) (logged bool, leftOut int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	seen := t.byMessage[message]
	if at.Sub(seen.since) >= outageWindow {
		seen, leftOut = outageCount{since: at}, max(seen.lines-outageLines, 0)
	}
	seen.lines++
	t.byMessage[message] = seen
	return seen.lines <= outageLines, leftOut
}
