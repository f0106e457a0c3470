// Package scan judges what MCP servers showed and did when they were
// started in sandboxes. It does no input or output.
package scan

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/configpath"
	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// Server is one that was scanned.
type Server struct {
	gateway.Inspection
	// Anonymous is set if a remote server listed its tools to a caller with no credential.
	Anonymous bool     `json:"anonymous,omitempty"`
	Listening []uint16 `json:"listening,omitempty"`
	// Activity is that of its own code, and Installation that of its packages.
	Activity     *report.Report `json:"activity,omitempty"`
	Installation *report.Report `json:"installation,omitempty"`
	// Line is that of its entry, and Literal names the places in that which hold a credential.
	Line    int      `json:"-"`
	Literal []string `json:"-"`
}

// Report judges the servers of a file. The lock may be nil.
func Report(file string, servers []Server, lock *lockfile.Lock) finding.Report {
	result := finding.Report{Scanner: "mcp", Unit: "server"}
	for i := range servers {
		s := &servers[i]
		found := slices.Concat(s.configuration(), s.activity(), Poisoning(s.Inspection), shadowing(s, servers))
		if s.Error != "" {
			result.Failures = append(result.Failures, s.Name+": "+s.Error)
		} else {
			result.Scanned++
			result.Preface, found = append(result.Preface, s.describe()...), append(found, s.changes(lock)...)
		}
		for _, f := range found {
			f.File, f.Line = file, s.Line
			result.Findings = append(result.Findings, f)
		}
		s.NpmLock = nil
	}
	result.Details = map[string]any{"servers": servers}
	return result
}

func (s *Server) finding(rule string, severity finding.Severity, format string, args ...any) finding.Finding {
	return finding.Finding{Rule: rule, Severity: severity, Subject: s.Name, Message: fmt.Sprintf(format, args...)}
}

func (s *Server) configuration() (found []finding.Finding) {
	for _, place := range s.Literal {
		found = append(found, s.finding("credential-in-file", finding.Medium, "its %s holds a credential: use a variable, or a secret in the policy", place))
	}
	at, err := url.Parse(s.Config.URL)
	isLocal := err == nil && netaddr.IsLoopback(at.Hostname())
	if err == nil && at.Scheme == "http" && !isLocal {
		found = append(found, s.finding("no-tls", finding.Medium, "it is reached without TLS, so whoever is on the way can read and change its tools and results"))
	}
	if s.Anonymous {
		found = append(found, s.finding("no-authentication", finding.Medium, "it lists its tools to a caller with no credential"))
	}
	for _, port := range s.Listening {
		found = append(found, s.finding("listens", finding.Medium, "it listens on the TCP port %d, which outside a sandbox is a way in that passes no client", port))
	}
	return found
}

func (s *Server) changes(lock *lockfile.Lock) []finding.Finding {
	if lock == nil || len(lock.Servers) == 0 {
		return nil
	}
	pin, pinned := lock.Servers[s.Name]
	if !pinned {
		return []finding.Finding{s.finding("not-pinned", finding.Medium, "it is not in the lock file")}
	}
	var parts []string
	for line := range strings.Lines(pin.Code.Diff(s.Code) + pin.Offer.Diff(s.Offer)) {
		if !strings.ContainsAny(line[:1], " +-") && !strings.HasSuffix(line, " is gone\n") {
			parts = append(parts, strings.TrimSpace(line))
		}
	}
	if parts == nil {
		return nil
	}
	return []finding.Finding{s.finding("changed", finding.High, "it differs from the lock file in: %.500s; \"caisson mcp pin\" shows how", strings.Join(parts, ", "))}
}

func (s *Server) activity() []finding.Finding {
	// Many servers call the service that they are for at their start.
	found := slices.Concat(Conduct(s.Installation, "while its packages were installed", finding.Medium), Conduct(s.Activity, "before any call", finding.Low))
	for i := range found {
		found[i].Subject = s.Name
	}
	return found
}

// Conduct judges what code did in a sandbox, if there is a report. reaching is the severity of a try at an ordinary host.
func Conduct(r *report.Report, when string, reaching finding.Severity) (found []finding.Finding) {
	if r == nil {
		return nil
	}
	add := func(rule string, severity finding.Severity, format string, args ...any) {
		found = append(found, finding.Finding{Rule: rule, Severity: severity, Message: when + ", " + fmt.Sprintf(format, args...)})
	}
	for _, item := range r.Refused.Items {
		if item.Kind == "network" {
			add("network", severityOfHost(item.Subject, reaching), "it tried to reach %s", item.Subject)
		}
	}
	for _, item := range slices.Concat(r.Changed.Items, r.Refused.Items, r.Calls.Items) {
		kind, isConfiguration := configpath.Classify(strings.TrimPrefix(item.Subject, "/"))
		isOwn := strings.Contains(item.Subject, "/node_modules/") || strings.Contains(item.Subject, "/site-packages/") || strings.HasPrefix(item.Subject, "/home/user/.mcp/")
		switch isPath := strings.HasPrefix(item.Subject, "/") && item.Kind != "program"; {
		case item.Kind == "mount" || item.Kind == "watched":
			add("system-call", finding.High, "it called %s", item.Subject)
		case !isPath || isOwn || strings.Contains(item.Subject, "__pycache__"):
		case isConfiguration && !strings.HasPrefix(item.Subject, "/tmp/pip-"):
			add("changes-configuration", finding.High, "it set out to change %s (%v)", item.Subject, kind)
		case strings.HasPrefix(item.Subject, "/etc/") || strings.HasPrefix(item.Subject, "/usr/"):
			add("changes-system", finding.Medium, "it set out to change %s", item.Subject)
		}
	}
	return found
}

func severityOfHost(subject string, ordinary finding.Severity) finding.Severity {
	if to, err := netip.ParseAddrPort(subject); err == nil && netaddr.Classify(to.Addr()) == netaddr.Forbidden {
		return finding.High
	}
	return ordinary
}

func (s *Server) describe() []string {
	lines := []string{fmt.Sprintf("%s (%s): tools %d, prompts %d, resources %d, packages %d",
		s.Name, strings.TrimSpace(s.Info.Name+" "+s.Info.Version), len(s.Tools), len(s.Prompts), len(s.Resources), len(s.Packages))}
	for _, name := range slices.Sorted(maps.Keys(s.Tools)) {
		var tool struct {
			Description string
			Annotations struct{ ReadOnlyHint bool }
		}
		_ = json.Unmarshal(s.Tools[name], &tool) // what is not understood is not shown
		summary := strings.Join(strings.Fields(tool.Description), " ")
		if short := fmt.Sprintf("%.80s", summary); short != summary {
			summary = short + "…"
		}
		if tool.Annotations.ReadOnlyHint {
			summary = "(says that it only reads) " + summary
		}
		lines = append(lines, fmt.Sprintf("  %-32.64s %s", name, summary))
	}
	if s.Activity != nil {
		lines = append(lines, Summary(s.Activity)...)
	}
	return append(lines, "")
}

// Summary returns a few indented lines on what code did in a sandbox.
func Summary(a *report.Report) []string {
	lines := []string{listed("It ran", a.Programs), listed("It changed", a.Changed), listed("It connected to", a.Connections), listed("It was refused", a.Refused)}
	for _, note := range a.Notes {
		lines = append(lines, "  "+note)
	}
	return append(lines, fmt.Sprintf("  \"caisson report %s\" has it all.", a.Sandbox))
}

func listed(title string, section report.Section) string {
	const shown = 8
	var subjects []string
	for _, item := range section.Items {
		if !slices.Contains(subjects, item.Subject) && !strings.Contains(item.Subject, "__pycache__") {
			subjects = append(subjects, item.Subject)
		}
	}
	switch {
	case subjects == nil:
		subjects = []string{"nothing"}
	case len(subjects) > shown:
		subjects = append(subjects[:shown], fmt.Sprintf("and %d more", len(subjects)-shown))
	}
	return "  " + title + ": " + strings.Join(subjects, ", ")
}
