package control

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// maxLogField and maxLogMessage bound a log entry. The audit log has the rest.
	maxLogField   = 1024
	maxLogMessage = 4096
)

// Observer tells what sandboxes use and have done. Asking is not recorded, and is no use of a sandbox.
type Observer struct {
	control *Control
	meter   *node.Meter
}

// Observe starts measuring the sandboxes, until control closes.
func (c *Control) Observe() *Observer {
	if c.isFront() {
		return &Observer{control: c}
	}
	exists := func(id string) bool {
		_, live := c.live.Load(id)
		return live
	}
	return &Observer{c, c.node.StartMeter(exists)}
}

// Metrics is one sandbox's samples, oldest first, and what they are measured against.
type Metrics struct {
	Limits  policy.Limits
	Samples []node.Sample
}

// Metrics returns those of a sandbox that has not ended.
func (o *Observer) Metrics(ctx context.Context, by Principal, id string) (Metrics, error) {
	sandbox, err := o.control.usable(ctx, by, id)
	if err != nil {
		return Metrics{}, err
	}
	return Metrics{sandbox.Profile.Limits, o.meter.Samples(ctx, id)[0]}, nil
}

// MetricsOfRunning has the latest sample of each. It leaves out the sandboxes that do not run, or are not the caller's to use.
func (o *Observer) MetricsOfRunning(ctx context.Context, by Principal, ids []string) (map[string]Metrics, error) {
	if err := o.control.require(by, Agent, "using a sandbox"); err != nil {
		return nil, err
	}
	var running []store.Sandbox
	for _, id := range ids {
		switch sandbox, err := o.control.usable(ctx, by, id); {
		case fault.Is(err, fault.NotFound) || fault.Is(err, fault.Forbidden):
		case err != nil:
			return nil, err
		case sandbox.State == store.Running:
			running = append(running, sandbox.Sandbox)
		}
	}
	all := map[string]Metrics{}
	glances, err := o.glances(ctx, running, true)
	for _, record := range running {
		all[record.ID] = Metrics{record.Profile.Limits, glances[record.ID].Samples}
	}
	return all, err
}

// LogLevel is how much an entry matters.
type LogLevel string

// LogLevels are all of them, the lowest first.
var LogLevels = []LogLevel{"debug", "info", "warn", "error"}

// LogEntry is an audit event, as a sandbox's owner sees it.
type LogEntry struct {
	Time   time.Time
	Level  LogLevel
	Action string
	// Message is the action and the fields in one line.
	Message string
	Fields  map[string]string
}

// LogQuery selects entries.
type LogQuery struct {
	// From is the earliest time, or if Backward the latest. Zero is no bound.
	From     time.Time
	Backward bool
	Limit    int
	Level    LogLevel
	Search   string
}

// readable returns a sandbox whose events the caller may read.
func (o *Observer) readable(ctx context.Context, by Principal, id string) (Sandbox, error) {
	sandbox, err := o.control.Lookup(ctx, by, id)
	if err == nil {
		err = by.checkRead(id, "logs", sandbox.Profile.Name, sandbox.Profile.ByOperator)
	}
	return sandbox, err
}

// checkRead keeps what a sandbox has done from a caller who could not use it.
func (p Principal) checkRead(id, what, profile string, byOperator bool) error {
	switch {
	case byOperator && !p.IsOperator():
		return fault.New(fault.Forbidden, "sandbox %q has an operator's grants, so only an admin key of team %s can read its %s", id, DefaultTeam, what)
	case p.Role == Admin: // who could read the same in the audit log
		return nil
	}
	return p.checkProfile(profile)
}

// Logs returns entries of a sandbox of the caller's team, which may have ended.
func (o *Observer) Logs(ctx context.Context, by Principal, id string, query LogQuery) (entries []LogEntry, err error) {
	if _, err := o.readable(ctx, by, id); err != nil {
		return nil, err
	}
	if query.Limit == 0 {
		return nil, nil
	}
	events := audit.Query{Sandbox: id, Since: query.From}
	if query.Backward {
		events = audit.Query{Sandbox: id, Until: query.From, Backward: true}
	}
	_, err = o.control.audit.Read(ctx, events, func(event audit.Stored) bool {
		if strings.HasPrefix(event.Action, "trace.") {
			return true // they would bury the rest, and the report has them
		}
		entry := logEntryOf(event)
		if slices.Index(LogLevels, entry.Level) >= slices.Index(LogLevels, query.Level) && strings.Contains(entry.Message, query.Search) {
			entries = append(entries, entry)
		}
		return len(entries) < query.Limit && ctx.Err() == nil
	})
	return entries, err
}

func logEntryOf(event audit.Stored) LogEntry {
	details := ownersDetails(event)
	entry := LogEntry{Time: event.Time, Action: event.Action, Fields: map[string]string{}}
	message := []string{event.Action}
	for _, name := range slices.Sorted(maps.Keys(details)) {
		value := details[name]
		text := string(value)
		_ = json.Unmarshal(value, &text) // all but a string stays as JSON
		if text != "" && text != "null" {
			entry.Fields[name] = shorten(text, maxLogField)
			message = append(message, name+"="+entry.Fields[name])
		}
	}
	entry.Message, entry.Level = shorten(strings.Join(message, " "), maxLogMessage), levelOf(event.Action, entry.Fields)
	return entry
}

func shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

func levelOf(action string, fields map[string]string) LogLevel {
	_, verb, _ := strings.Cut(action, ".")
	cause := node.Cause(fields["cause"])
	switch {
	case strings.HasSuffix(verb, "failed") || action == "sandbox.end" && cause != node.Killed && cause != node.OutOfTime && cause != node.Expired:
		return "error"
	case verb == "denied" || verb == "notice" || verb == "flood" || verb == "exhausted" || fields["error"] != "" || fields["limit"] != "":
		return "warn"
	case verb == "list" || verb == "stat" || verb == "input" || verb == "close" || verb == "transfer":
		return "debug"
	}
	return "info"
}
