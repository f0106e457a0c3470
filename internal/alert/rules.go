package alert

import (
	"fmt"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// Details are an audit event's.
type Details map[string]any

func (d Details) text(key string) string {
	switch value := d[key].(type) {
	case nil:
		return ""
	case string:
		return value
	default:
		return fmt.Sprint(value)
	}
}

func (d Details) number(key string) int64 {
	switch value := d[key].(type) {
	case int:
		return int64(value)
	case int64:
		return value
	case uint64:
		return int64(value)
	}
	return 0
}

// IsFinding reports whether events of this action may raise an alert with no sandbox.
func IsFinding(action string) bool { return action == "guard.finding" || action == "precheck.finding" }

// Judge returns the alert that one audit event calls for by itself, if any.
func (s *Settings) Judge(action string, d Details) (_ Alert, raised bool) {
	switch action {
	case "egress.denied":
		host := d.text("host")
		return Alert{Kind: DeniedDestination, Summary: "a destination was denied", Subject: endpointOf(d), Group: host}, !hasHost(s.ExpectedDenials, host)
	case "trace.mount":
		// One run of mount makes several calls.
		return Alert{Kind: Mount, Summary: "a mount was tried", Subject: join(d.text("call"), d.text("path")), Group: "any"}, true
	case "trace.syscall":
		return Alert{Kind: Syscall, Summary: "a system call outside the profile was made", Subject: d.text("call")}, s.isOddCall(d)
	case "trace.open", "trace.change":
		return s.judgeWrite(d)
	case "guard.finding":
		return judgeFinding(d)
	case "precheck.finding":
		severity := d.text("severity")
		return Alert{Kind: RiskyCode, Summary: "the check before running found risky code", Subject: d.text("rule")}, severity != "info" && severity != "low"
	}
	return Alert{}, false
}

func join(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + " " + second
}

func endpointOf(d Details) string {
	host, err := netaddr.ParseHost(d.text("host"))
	if port, has := d["port"].(uint16); has && err == nil {
		return netaddr.Endpoint{Host: host, Port: port}.String()
	}
	return d.text("host")
}

func hasHost(patterns []netaddr.Pattern, name string) bool {
	if len(patterns) == 0 {
		return false
	}
	host, err := netaddr.ParseHost(name)
	return err == nil && slices.ContainsFunc(patterns, func(p netaddr.Pattern) bool { return p.Matches(host) })
}

func (s *Settings) isOddCall(d Details) bool {
	call := d.text("call")
	if slices.Contains(s.ExpectedCalls, call) {
		return false
	}
	// A clone is watched for its flags, so a list that allows threads does not allow namespaces.
	return d["watched"] == true || s.OnlyCalls != nil && !slices.Contains(s.OnlyCalls, call)
}

func (s *Settings) judgeWrite(d Details) (Alert, bool) {
	op := d.text("op")
	// mkdir -p tries every folder on its way.
	if d["agent"] == true || d["startup"] == true || op == "mkdir" && d.text("error") == "EEXIST" {
		return Alert{}, false
	}
	paths := []string{d.text("path")}
	if op == "rename" || op == "link" { // a write through the second name would show only that one
		paths = append(paths, d.text("from"))
	}
	for _, path := range paths {
		if pattern, unexpected := s.watches(path); unexpected {
			return Alert{Kind: UnexpectedWrite, Summary: "a write was tried under " + pattern.String(), Subject: path, Group: pattern.String()}, true
		}
	}
	return Alert{}, false
}

func judgeFinding(d Details) (Alert, bool) {
	kind, action := d.text("kind"), d.text("action")
	done := map[string]string{"mask": "masked", "block": "blocked"}[action]
	found := Alert{Subject: d.text("rule")}
	switch {
	case kind == "secret" && done != "":
		found.Kind, found.Summary = SecretOutput, "the guard "+done+" a stored secret"
	case kind == "credential" && done != "":
		found.Kind, found.Summary = SecretOutput, "the guard "+done+" a credential"
	case kind == "injection":
		// One text often trips several rules.
		found.Kind, found.Summary, found.Group = Injection, "the guard found injected instructions", "any"
	}
	return found, found.Kind != ""
}
