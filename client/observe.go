package client

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const (
	logPage = 1000
	logPoll = 500 * time.Millisecond
)

// Metric is a sample of what a sandbox uses. Sizes are in bytes.
type Metric struct {
	Time        time.Time `json:"timestamp"`
	CPUPercent  float64   `json:"cpuUsedPct"`
	MemoryUsed  int64     `json:"memUsed"`
	MemoryTotal int64     `json:"memTotal"`
	DiskUsed    int64     `json:"diskUsed"`
	DiskTotal   int64     `json:"diskTotal"`
}

// Metrics returns the samples from a time on, oldest first. The zero time gives
// all that the server keeps.
func (s *Sandbox) Metrics(ctx context.Context, since time.Time) ([]Metric, error) {
	r := request{method: http.MethodGet, path: s.path("/metrics")}
	if since.Unix() > 0 {
		r.query = url.Values{"start": {strconv.FormatInt(since.Unix(), 10)}}
	}
	var metrics []Metric
	err := s.manage(ctx, r, &metrics)
	return metrics, err
}

// LogEntry is something that happened in a sandbox or to it. A command's output is not logged.
type LogEntry struct {
	Time time.Time `json:"timestamp"`
	// Level is debug, info, warn or error.
	Level string `json:"level"`
	// Message is the action and the Fields in one line.
	Message string            `json:"message"`
	Fields  map[string]string `json:"fields"`
}

// LogOptions pick a part of a log.
type LogOptions struct {
	Since time.Time
	// Follow waits for more entries, until the sandbox or the context ends.
	Follow bool
}

// Logs yields the sandbox's log, oldest first. An error is the last thing that it yields.
func (s *Sandbox) Logs(ctx context.Context, options LogOptions) iter.Seq2[LogEntry, error] {
	return func(yield func(LogEntry, error) bool) {
		cursor := logCursor{millis: max(options.Since.UnixMilli(), 0)}
		for follow := options.Follow; ; {
			var page struct{ Logs []LogEntry }
			query := url.Values{"cursor": {strconv.FormatInt(cursor.millis, 10)}, "limit": {strconv.Itoa(logPage)}, "direction": {"forward"}}
			err := s.manage(ctx, request{method: http.MethodGet, path: "/v2" + s.path("/logs"), query: query}, &page)
			for _, entry := range cursor.advance(page.Logs, logPage) {
				if !yield(entry, nil) {
					return
				}
			}
			if err == nil && len(page.Logs) < logPage {
				if !follow {
					return
				}
				if err = sleep(ctx, logPoll); err == nil {
					_, err = s.Info(ctx)
				}
				if errors.Is(err, ErrEnded) {
					follow, err = false, nil // one more page has its last entries
				}
			}
			if err != nil {
				yield(LogEntry{}, err)
				return
			}
		}
	}
}

// logCursor is a place in a log. The API's is a millisecond, which entries share.
type logCursor struct {
	millis int64
	// seen is how many of that millisecond's entries have been passed on.
	seen int
}

// advance takes the page that starts at the cursor's millisecond, and returns what is new in it.
func (c *logCursor) advance(page []LogEntry, limit int) (fresh []LogEntry) {
	skip := c.seen
	for _, entry := range page {
		millis := entry.Time.UnixMilli()
		switch {
		case millis > c.millis:
			c.millis, c.seen, skip = millis, 0, 0
		case skip > 0:
			skip--
			continue
		}
		c.seen++
		fresh = append(fresh, entry)
	}
	if len(fresh) == 0 && len(page) >= limit { // the API cannot reach the rest of this millisecond
		c.millis, c.seen = c.millis+1, 0
	}
	return fresh
}
