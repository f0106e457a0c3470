package e2b

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	maxLogPage   = 1000
	maxLogSearch = 256
	// maxMilliseconds is far ahead, and no time up to it overflows.
	maxMilliseconds = 1 << 53
)

func (d door) registerObservations(mux *http.ServeMux) {
	if d.Observer == nil {
		return
	}
	mux.Handle("GET /sandboxes/metrics", d.Keyed(http.StatusOK, d.latestMetrics))
	mux.Handle("GET /sandboxes/{id}/metrics", d.Keyed(http.StatusOK, d.metrics))
	mux.Handle("GET /sandboxes/{id}/logs", d.Keyed(http.StatusOK, d.logsV1))
	mux.Handle("GET /v2/sandboxes/{id}/logs", d.Keyed(http.StatusOK, d.logs))
}

// queryNumber reads a parameter that may be absent.
func queryNumber(values url.Values, name string, absent, most int64) (int64, error) {
	if values.Get(name) == "" {
		return absent, nil
	}
	number, err := strconv.ParseInt(values.Get(name), 10, 64)
	if err != nil || number < 0 || number > most {
		return 0, fault.New(fault.Invalid, "%s must be a whole number from 0 to %d", name, most)
	}
	return number, nil
}

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

func metricOf(sample node.Sample, limits policy.Limits) metric {
	return metric{
		Timestamp: time.Unix(sample.Unix, 0).UTC(), TimestampUnix: sample.Unix,
		CPUCount: int(math.Ceil(limits.CPUs)), CPUUsedPct: math.Round(sample.CPUs/limits.CPUs*1e4) / 100,
		MemUsed: sample.Memory, MemTotal: int64(limits.Memory), MemCache: sample.Cache,
		DiskUsed: sample.Disk, DiskTotal: int64(limits.Disk),
	}
}

func (d door) metrics(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	start, startErr := queryNumber(r.URL.Query(), "start", 0, math.MaxInt64)
	end, endErr := queryNumber(r.URL.Query(), "end", math.MaxInt64, math.MaxInt64)
	if err := cmp.Or(startErr, endErr); err != nil {
		return nil, err
	}
	if end < start {
		return nil, fault.New(fault.Invalid, "the start is after the end")
	}
	found, err := d.Observer.Metrics(r.Context(), by, r.PathValue("id"))
	shown := []metric{}
	for _, sample := range found.Samples {
		if start <= sample.Unix && sample.Unix <= end {
			shown = append(shown, metricOf(sample, found.Limits))
		}
	}
	return shown, err
}

func (d door) latestMetrics(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	ids := strings.FieldsFunc(strings.Join(r.URL.Query()["sandbox_ids"], ","), func(c rune) bool { return c == ',' })
	if len(ids) == 0 || len(ids) > maxPage {
		return nil, fault.New(fault.Invalid, "sandbox_ids must name from 1 to %d sandboxes, with commas between them", maxPage)
	}
	all, err := d.Observer.MetricsOfRunning(r.Context(), by, ids)
	latest := map[string]metric{}
	for id, found := range all {
		if len(found.Samples) > 0 {
			latest[id] = metricOf(found.Samples[len(found.Samples)-1], found.Limits)
		}
	}
	return map[string]any{"sandboxes": latest}, err
}

// LogEntry is a line of a sandbox's log.
type LogEntry struct {
	Timestamp time.Time         `json:"timestamp"`
	Level     control.LogLevel  `json:"level"`
	Message   string            `json:"message"`
	Fields    map[string]string `json:"fields"`
}

// parseLogQuery reads the paging and the filters. The two generations name the first time differently.
func parseLogQuery(values url.Values, fromName string, mostLimit int64) (control.LogQuery, error) {
	from, fromErr := queryNumber(values, fromName, -1, maxMilliseconds)
	limit, limitErr := queryNumber(values, "limit", maxLogPage, mostLimit)
	direction := cmp.Or(values.Get("direction"), "forward")
	query := control.LogQuery{
		Backward: direction == "backward", Limit: int(min(limit, maxLogPage)),
		Level: control.LogLevel(values.Get("level")), Search: values.Get("search"),
	}
	if from >= 0 {
		query.From = time.UnixMilli(from)
	}
	switch {
	case !query.Backward && direction != "forward":
		return query, fault.New(fault.Invalid, "the direction must be forward or backward")
	case query.Level != "" && !slices.Contains(control.LogLevels, query.Level):
		return query, fault.New(fault.Invalid, "the level must be one of %s", control.LogLevels)
	case utf8.RuneCountInString(query.Search) > maxLogSearch:
		return query, fault.New(fault.Invalid, "the search is longer than %d characters", maxLogSearch)
	}
	return query, cmp.Or(fromErr, limitErr)
}

func (d door) readLogs(r *http.Request, by control.Principal, fromName string, mostLimit int64) ([]LogEntry, error) {
	query, err := parseLogQuery(r.URL.Query(), fromName, mostLimit)
	if err != nil {
		return nil, err
	}
	entries, err := d.Observer.Logs(r.Context(), by, r.PathValue("id"), query)
	shown := []LogEntry{}
	for _, entry := range entries {
		entry.Fields["action"] = entry.Action
		shown = append(shown, LogEntry{entry.Time, entry.Level, entry.Message, entry.Fields})
	}
	return shown, err
}

func (d door) logs(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	entries, err := d.readLogs(r, by, "cursor", maxLogPage)
	return map[string]any{"logs": entries}, err
}

func (d door) logsV1(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	entries, err := d.readLogs(r, by, "start", math.MaxInt32)
	lines := []map[string]any{}
	for _, entry := range entries {
		// E2B's command line reads a line as JSON, and filters on its level and logger.
		logger, _, _ := strings.Cut(entry.Fields["action"], ".")
		line, _ := json.Marshal(map[string]any{"level": entry.Level, "logger": logger, "message": entry.Message}) // strings cannot fail
		lines = append(lines, map[string]any{"timestamp": entry.Timestamp, "line": string(line)})
	}
	return map[string]any{"logs": lines, "logEntries": entries}, err
}
