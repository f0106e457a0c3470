package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Builder makes a report of a sandbox's events, oldest first. The zero value is ready.
type Builder struct {
	report Report
	// ByOperator is set if the sandbox had an operator's grants, or if its first record is gone and it may have.
	ByOperator bool

	created            bool
	runs, beforeResume runs
	origin             string
	marks              policy.Marks
	// waiting holds the calls and approvals whose outcome is yet to come.
	waiting map[string]*Item
	traffic map[*Item]*traffic
	// uploads holds the last names of the paths that callers have changed.
	uploads map[string]bool
	// unseen counts by cause what the log lacks, or has only counted.
	unseen map[string]int64
}

// runs says under which settings of trace a sandbox has run. Each resume takes that of the day.
type runs struct{ traced, untraced bool }

func (r *runs) begin(trace string) {
	off := policy.Trace(trace) == policy.TraceOff
	r.traced, r.untraced = r.traced || !off, r.untraced || off
}

// details are an event's.
type details map[string]any

// text also reads what audit.Text has shortened.
func (d details) text(key string) string {
	switch value := d[key].(type) {
	case nil:
		return ""
	case map[string]any:
		return details(value).text("start") + "…"
	case json.Number:
		return value.String()
	case string:
		return value
	default:
		return fmt.Sprint(value)
	}
}

func (d details) number(key string) int64 {
	number, _ := d[key].(json.Number)
	value, _ := number.Int64()
	return value
}

func (d details) inner(key string) details {
	inner, _ := d[key].(map[string]any)
	return inner
}

func (d details) list(key string) (texts []string) {
	values, isList := d[key].([]any)
	if !isList && d[key] != nil {
		return strings.Split(d.text(key), "\x00")
	}
	for _, value := range values {
		texts = append(texts, details{"": value}.text(""))
	}
	return texts
}

// event is one that has been decoded.
type event struct {
	audit.Stored
	details
}

func (e event) item(kind, subject string, detail ...string) Item {
	return Item{Kind: kind, Subject: subject, Detail: join(", ", detail...), Count: 1, Time: e.Time, Source: cmp.Or(e.Source, audit.Host)}
}

func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// Add takes the next event.
func (b *Builder) Add(stored audit.Stored) {
	e, r := event{Stored: stored}, &b.report
	decoder := json.NewDecoder(strings.NewReader(string(stored.Details)))
	decoder.UseNumber()
	_ = decoder.Decode(&e.details) // some events have none
	if b.waiting == nil {
		b.waiting, b.traffic, b.uploads, b.unseen = map[string]*Item{}, map[*Item]*traffic{}, map[string]bool{}, map[string]int64{}
		r.Sandbox, r.Principal, r.First, r.State, b.ByOperator = e.Sandbox, e.Principal, e.Time, Running, true
	}
	r.Last = e.Time
	switch subject, verb, _ := strings.Cut(e.Action, "."); subject {
	case "sandbox":
		b.addLifecycle(verb, e)
	case "command", "cell":
		b.addWork(subject, verb, e)
	case "file":
		b.addFileCall(verb, e)
	case "egress", "port":
		b.addNetwork(e)
	case "trace":
		b.addTrace(verb, e)
	default:
		b.addJudgement(e)
	}
}

func (b *Builder) addLifecycle(verb string, e event) {
	switch r := &b.report; verb {
	case "create":
		profile := e.inner("profile")
		r.Template, r.Profile, r.Tier = e.text("template"), profile.text("name"), profile.text("tier")
		b.created, b.ByOperator = true, profile["byOperator"] == true
		b.runs.begin(profile.text("trace"))
		b.origin = cmp.Or(e.text("forkOf"), e.text("snapshot"))
	case "mark":
		b.marks = policy.Marks{Private: shorten(e.text("private")), Untrusted: shorten(e.text("untrusted"))}
	case "pause":
		r.State = Paused
	case "resume":
		r.State, b.beforeResume = Running, b.runs
		if _, said := e.details["trace"]; said { // an older Caisson's does not
			b.runs.begin(e.text("trace"))
		}
	case "pause_failed":
		r.State = Running
	case "resume_failed":
		if r.State == Running { // else it was refused before its own event
			b.runs = b.beforeResume
		}
		r.State = Paused
	case "end":
		r.State, r.Cause = Ended, e.text("cause")
	case "failed":
		r.State, r.Cause = Ended, "failed"
		r.Refused.add(e.item("start", e.text("reason")))
	}
}

// await keeps an item for the event that brings its outcome.
func (b *Builder) await(id string, item *Item) {
	if len(b.waiting) < 2*maxItems {
		b.waiting[id] = item
	}
}

func (b *Builder) conclude(id, outcome string) {
	if item := b.waiting[id]; item != nil {
		item.Detail = shorten(outcome)
		delete(b.waiting, id)
	}
}

func (b *Builder) addWork(kind, verb string, e event) {
	switch exit := e.inner("exit"); {
	case verb == "start" && kind == "command":
		b.await(e.text("call"), b.report.Ran.push(e.item(kind, commandLine(e.list("argv")), "no end recorded")))
	case verb == "start":
		b.await(e.text("call"), b.report.Ran.push(e.item(kind, strings.TrimSpace(e.text("code")), "no end recorded")))
	case verb != "end":
	case e.details["refused"] == true:
		if item := b.waiting[e.text("call")]; item != nil {
			delete(b.waiting, e.text("call"))
			b.report.Ran.drop(item)
			b.report.Refused.push(e.item(kind, item.Subject, e.text("error")))
		}
	case e.text("error") != "":
		b.conclude(e.text("call"), e.text("error"))
	case e.text("limit")+exit.text("limit") != "":
		b.conclude(e.text("call"), "reached the limit of "+e.text("limit")+exit.text("limit"))
	case exit.number("signal") != 0:
		b.conclude(e.text("call"), "signal "+exit.text("signal"))
	case kind == "command":
		b.conclude(e.text("call"), "exit "+exit.text("code"))
	case e.details["kernelDied"] == true:
		b.conclude(e.text("call"), "its interpreter died")
	case e.details["raised"] == true:
		b.conclude(e.text("call"), "raised an error")
	default:
		b.conclude(e.text("call"), "ok")
	}
}

// commandLine leaves out what the SDKs and caisson run put before it.
func commandLine(argv []string) string {
	if len(argv) == 4 && slices.Equal(argv[:3], []string{"/bin/bash", "-l", "-c"}) {
		return argv[3]
	}
	if len(argv) > 4 && slices.Equal(argv[:4], []string{"/bin/sh", "-c", `exec "$@"`, "sh"}) {
		argv = argv[4:]
	}
	if len(argv) > 3 && argv[1] == wire.PythonRunner && argv[2] == "--script" {
		argv = append([]string{argv[0]}, argv[3:]...)
	}
	return quoted(argv)
}

func quoted(argv []string) string {
	words := slices.Clone(argv)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n'\"") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

func (b *Builder) addJudgement(e event) {
	switch r := &b.report; e.Action {
	case "alert.raised":
		item := e.item(e.text("kind"), cmp.Or(e.text("subject"), e.text("message")), e.text("message"), "action: "+e.text("action"))
		item.Count += e.number("repeats")
		r.Alerts.add(item)
	case "alert.repeats":
		for kind := range e.inner("counts") {
			b.unseen[repeatedAlerts] += e.inner("counts").number(kind)
		}
	case "guard.finding":
		item := e.item(e.text("kind"), join(" ", e.text("rule"), "in", e.text("channel"), e.text("host")), "action: "+e.text("action"))
		item.Count = max(1, e.number("count"))
		r.Findings.add(item)
	case "precheck.finding":
		r.Findings.add(e.item("code", e.text("rule"), e.text("message"), e.text("severity"), "action: "+e.text("action")))
	case "approval.request":
		b.await(e.text("approval"), r.Approvals.push(e.item("approval", e.text("summary"), "no answer recorded")))
	case "approval.answer":
		answer := "denied by "
		if e.details["approve"] == true {
			answer = "approved by "
		}
		b.conclude(e.text("approval"), join(": ", answer+e.Principal, e.text("reason")))
	case "approval.expire":
		b.conclude(e.text("approval"), "expired")
	case "approval.withdraw":
		b.conclude(e.text("approval"), "withdrawn")
	case "mcp.call":
		r.Ran.add(e.item("tool", join("/", e.text("server"), e.text("tool"))))
	case "mcp.denied":
		r.Refused.add(e.item("tool", join("/", e.text("server"), cmp.Or(e.text("tool"), e.text("name"), e.text("method"))), e.text("reason")))
	}
}

// The keys of unseen that are no reason of trace.dropped.
const (
	repeatedAlerts = "repeated alerts"
	countedCalls   = "counted"
	startupCalls   = "startup"
	countedDenials = "denials"
	egressShare    = "egress"
)

// notes holds the words for each cause. Some have a place for its count.
var notes = map[string]string{
	repeatedAlerts: "Alerts that only repeated earlier ones: %s.",
	countedCalls:   "System calls that were repeats or came in floods, and were counted by folder, program or name: %s.",
	startupCalls:   "System calls of the template's own start-up, which only the log lists: %s.",
	countedDenials: "Denials on the network that came in a flood, and were only counted: %s.",
	egressShare:    "Its traffic used up its share of the log, so it lost its network.",
	"kernel":       "System calls DROPPED by gVisor, because Caisson did not read them in time: %s.",
	"malformed":    "Malformed messages DROPPED, from a gVisor that may have been subverted: %s.",
	"share":        "System calls DROPPED, because the sandbox had used its share of the log or that could not be written: %s.",
	"takeover":     "Caisson crashed while it ran, so its system calls from around that moment are MISSING.",
	"runtime":      "It ran on a build of gVisor that cannot trace, so its system calls from that time are MISSING.",
}

// Finish returns the report. It is told whether the sandbox is one of this Caisson's now.
func (b *Builder) Finish(live bool) Report {
	r := b.report
	for item, traffic := range b.traffic {
		item.Detail = shorten(traffic.String())
	}
	for _, section := range []*Section{&r.Alerts, &r.Refused, &r.Findings, &r.Approvals, &r.Ran, &r.Programs, &r.Changed, &r.Connections, &r.Calls} {
		section.Items = append([]*Item{}, section.Items...)
	}
	r.Notes = []string{}
	note := func(applies bool, format string, args ...any) {
		if applies {
			r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
		}
	}
	if !live && r.State == Running {
		r.State = Unknown
	}
	const hostOnly = "so programs, mounts and the files that its code changed are NOT VISIBLE. This is what passed through Caisson."
	note(r.State == Unknown, "The log has no end for it: it runs in another process, waits for its server, or its Caisson was killed.")
	note(!b.created, "Its first records are no longer in the log.")
	note(b.origin != "", "It started as a copy of %s, whose past is not in this report.", b.origin)
	note(b.marks.HoldEgress(), "It had private data (%s) and untrusted content (%s), and from then on its requests needed approval.", b.marks.Private, b.marks.Untrusted)
	note(b.created && r.Tier != policy.GVisor, "The tier %s reports no system calls, "+hostOnly, r.Tier)
	note(r.Tier == policy.GVisor && b.runs.untraced && !b.runs.traced, "Its profile had trace: off, "+hostOnly)
	note(r.Tier == policy.GVisor && b.runs.untraced && b.runs.traced,
		"Its profile had trace: off for part of its life, so programs, mounts and the files that its code changed in that time may be MISSING.")
	for _, cause := range slices.Sorted(maps.Keys(b.unseen)) {
		if text := notes[cause]; text != "" {
			r.Notes = append(r.Notes, strings.Replace(text, "%s", humanize.Comma(b.unseen[cause]), 1))
		}
	}
	return r
}
