// Package finding is what Caisson's scanners report, and its three forms:
// text for people, JSON and SARIF.
package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// Severity orders findings.
type Severity int

// The severities. The zero value is Info.
const (
	// Info is a fact for the reviewer, such as a host that is named.
	Info Severity = iota
	Low
	Medium
	High
	// Never is above every finding: as a threshold, it lets all pass.
	Never
)

var severityNames = []string{"info", "low", "medium", "high", "never"}

func (s Severity) String() string { return severityNames[s] }

// MarshalText gives the severity's name.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a severity's name.
func (s *Severity) UnmarshalText(text []byte) error {
	i := slices.Index(severityNames, string(text))
	if i < 0 {
		return fmt.Errorf("%q is not a severity: use info, low, medium, high or never", text)
	}
	*s = Severity(i)
	return nil
}

// Finding is one thing that a scanner wants a person to see.
type Finding struct {
	// Rule is a stable name in lower case with hyphens.
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	File     string   `json:"file,omitempty"`
	// Line counts from 1, and is 0 where there is none.
	Line int `json:"line,omitempty"`
	// Subject names what is not a place in a file, such as a server's tool.
	Subject string `json:"subject,omitempty"`
	// Excerpt is a short piece of what was scanned. It must hold no secret.
	Excerpt string `json:"excerpt,omitempty"`
}

// Place says where the finding is, or is empty.
func (f Finding) Place() string {
	place := f.File
	switch {
	case f.Line > 0 && place == "":
		place = "line " + strconv.Itoa(f.Line)
	case f.Line > 0:
		place += ":" + strconv.Itoa(f.Line)
	}
	if place != "" && f.Subject != "" {
		return place + ": " + f.Subject
	}
	return cmp.Or(place, f.Subject)
}

// Exit statuses of a scan.
const (
	StatusClean    = 0
	StatusFindings = 1
	StatusFailed   = 2
)

// Report is the outcome of one scan.
type Report struct {
	// Scanner is the subcommand's name, such as "code".
	Scanner string
	// Scanned counts what was looked at, and Unit names one of those, such as "file".
	Scanned  int
	Unit     string
	Findings []Finding
	// Failures say what could not be scanned, and why.
	Failures []string
	// Details is the scanner's own addition to JSON and SARIF.
	Details any
	// Preface is the scanner's own addition for people, a line each.
	Preface []string
}

// Status is the exit status for CI. A scan that left something out has failed, whatever it found.
func (r Report) Status(failOn Severity) int {
	switch {
	case len(r.Failures) > 0:
		return StatusFailed
	case slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity >= failOn }):
		return StatusFindings
	}
	return StatusClean
}

// sorted returns the findings in order of place, never nil.
func (r Report) sorted() []Finding {
	findings := append([]Finding{}, r.Findings...)
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Line, b.Line))
	})
	return findings
}

// JSON returns the value to encode for --format json.
func (r Report) JSON() any {
	return struct {
		Version  int       `json:"version"`
		Scanner  string    `json:"scanner"`
		Scanned  int       `json:"scanned"`
		Findings []Finding `json:"findings"`
		Failures []string  `json:"failures"`
		Details  any       `json:"details,omitempty"`
	}{1, r.Scanner, r.Scanned, r.sorted(), append([]string{}, r.Failures...), r.Details}
}
