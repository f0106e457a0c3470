// Package alert says which events deserve a person's attention. It holds the
// rules, the folding of repeats and the baselines of drift, and does no input
// or output: each call is told the time.
package alert

import (
	"cmp"
	"time"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// Kind is what an alert is about. The values are keys of the policy, and part of the API.
type Kind string

// The kinds that one sandbox's events raise.
const (
	Syscall           Kind = "syscall"
	DeniedDestination Kind = "denied_destination"
	UnexpectedWrite   Kind = "unexpected_write"
	Mount             Kind = "mount"
	Deadline          Kind = "deadline"
	Mining            Kind = "mining"
	SecretOutput      Kind = "secret_output"
	Injection         Kind = "injection"
	RiskyCode         Kind = "risky_code"
)

// The kinds of drift, which compare a key with its Baseline.
const (
	NewEndpoint        Kind = "new_endpoint"
	GrowingVolume      Kind = "growing_volume"
	GrowingPermissions Kind = "growing_permissions"
)

// The kinds that the MCP gateway raises.
const (
	UnexpectedTool Kind = "unexpected_tool"
	ToolVolume     Kind = "tool_volume"
	ToolChanged    Kind = "tool_changed"
)

// Kinds lists them all.
var Kinds = []Kind{
	Syscall, DeniedDestination, UnexpectedWrite, Mount, Deadline, Mining, SecretOutput, Injection, RiskyCode,
	NewEndpoint, GrowingVolume, GrowingPermissions, UnexpectedTool, ToolVolume, ToolChanged,
}

// Action is what an alert brings about. Each does what those before it do, except that a kill needs no pause.
type Action string

// The actions.
const (
	Off     Action = "off"
	Record  Action = "record"
	Webhook Action = "webhook"
	Pause   Action = "pause"
	Kill    Action = "kill"
)

// Actions lists them, the mildest first.
var Actions = []Action{Off, Record, Webhook, Pause, Kill}

// Stops reports whether the sandbox does not run on.
func (a Action) Stops() bool { return a == Pause || a == Kill }

// Notifies reports whether the webhook hears of it.
func (a Action) Notifies() bool { return a == Webhook || a.Stops() }

// Alert is one thing that has happened.
type Alert struct {
	Kind Kind
	// Summary has only Caisson's and the operator's words, so it may leave the host.
	Summary string
	// Subject is the host, path or tool, in words that a guest may have chosen.
	Subject string
	// Group, if set, takes the place of Subject in telling a repeat from news.
	Group string
}

// Settings are a profile's. The zero value has every default.
type Settings struct {
	// Default is the action of the kinds that Actions lacks.
	Default Action
	Actions map[Kind]Action

	// ExpectedCalls raise nothing. With OnlyCalls, every other call does.
	ExpectedCalls, OnlyCalls []string
	// These come before the built-in lists.
	ExpectedPaths, WatchedPaths []PathPattern
	// ExpectedDenials and ExpectedEndpoints are hosts that raise nothing.
	ExpectedDenials, ExpectedEndpoints []netaddr.Pattern

	DeadlineWithin time.Duration
	MiningCPUs     float64
	MiningFor      time.Duration

	Volume, Permissions Growth
}

// ActionFor returns what an alert of that kind brings about.
func (s *Settings) ActionFor(kind Kind) Action { return cmp.Or(s.Actions[kind], s.Default, Record) }

// longestWarning keeps "close" true of a deadline that was a day away.
const longestWarning = 5 * time.Minute

// Warning returns how long before its deadline a sandbox that was given a span is close to it.
func (s *Settings) Warning(span time.Duration) time.Duration {
	if s.DeadlineWithin > 0 {
		return min(s.DeadlineWithin, span/2)
	}
	return min(longestWarning, span/10)
}
