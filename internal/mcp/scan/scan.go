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
	isLocal := false
	if err == nil {
		addr, _ := netip.ParseAddr(at.Hostname())
		isLocal = addr.IsLoopback() || at.Hostname() == "localhost"
	}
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

func (s *Server) activity() (found []finding.Finding) {
	for _, stage := range []struct {
		*report.Report
		when string
	}{{s.Installation, "while its packages were installed"}, {s.Activity, "before any call"}} {
		if stage.Report == nil {
			continue
		}
		for _, item := range stage.Refused.Items {
			if item.Kind == "network" {
				found = append(found, s.finding("network", severityOfHost(item.Subject, stage.Report == s.Installation), "%s, it tried to reach %s", stage.when, item.Subject))
			}
		}
		for _, item := range slices.Concat(stage.Changed.Items, stage.Refused.Items, stage.Calls.Items) {
			kind, isConfiguration := configpath.Classify(strings.TrimPrefix(item.Subject, "/"))
			isOwn := strings.Contains(item.Subject, "/node_modules/") || strings.Contains(item.Subject, "/site-packages/") || strings.HasPrefix(item.Subject, "/home/user/.mcp/")
			switch isPath := strings.HasPrefix(item.Subject, "/") && item.Kind != "program"; {
			case item.Kind == "mount" || item.Kind == "watched":
				found = append(found, s.finding("system-call", finding.High, "%s, it called %s", stage.when, item.Subject))
			case !isPath || isOwn || strings.Contains(item.Subject, "__pycache__"):
			case isConfiguration && !strings.HasPrefix(item.Subject, "/tmp/pip-"):
				found = append(found, s.finding("changes-configuration", finding.High, "%s, it set out to change %s (%v)", stage.when, item.Subject, kind))
			case strings.HasPrefix(item.Subject, "/etc/") || strings.HasPrefix(item.Subject, "/usr/"):
				found = append(found, s.finding("changes-system", finding.Medium, "%s, it set out to change %s", stage.when, item.Subject))
			}
		}
	}
	return found
}

// severityOfHost is low for a server that calls the service which it is for, as many do at their start.
func severityOfHost(subject string, installing bool) finding.Severity {
	if to, err := netip.ParseAddrPort(subject); err == nil && netaddr.Classify(to.Addr()) == netaddr.Forbidden {
		return finding.High
	}
	if installing {
		return finding.Medium
	}
	return finding.Low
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
	if a := s.Activity; a != nil {
		lines = append(lines, listed("It ran", a.Programs), listed("It changed", a.Changed), listed("It connected to", a.Connections), listed("It was refused", a.Refused))
		for _, note := range a.Notes {
			lines = append(lines, "  "+note)
		}
		lines = append(lines, fmt.Sprintf("  \"caisson report %s\" has it all.", a.Sandbox))
	}
	return append(lines, "")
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
