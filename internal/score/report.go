// Package score is the result of caisson verify: the controls, their weights,
// and the report. Package verify runs the probes.
package score

import (
	"math"
	"time"
)

const (
	// Version is that of a Report's JSON.
	Version = 1
	// withoutBoundary is the most that a deployment scores whose B1 fails, since the other controls rest on it.
	withoutBoundary = 40
)

// Request asks for a verification. The zero value is all controls, under the default profile.
type Request struct {
	Profile  string   `json:"profile,omitempty"`
	Tier     string   `json:"tier,omitempty"`
	Controls []string `json:"controls,omitempty"`
}

// Status is a line's.
type Status string

// The statuses. Only Pass earns points.
const (
	Pass       Status = "pass"
	Fail       Status = "fail"
	NotChecked Status = "not-checked"
)

// Method says what a status rests on.
type Method string

// The methods.
const (
	ByProbe      Method = "probe"
	FromSettings Method = "settings"
)

// Check is one piece of evidence. Its text may hold a guest's words.
type Check struct {
	// OK is nil for a note, and false for what fails the line or costs points.
	OK   *bool  `json:"ok,omitempty"`
	Text string `json:"text"`
	// Setting marks one that was read and not tried.
	Setting bool `json:"setting,omitempty"`
}

// Line is what was found of one control.
type Line struct {
	Control
	Status Status  `json:"status"`
	Method Method  `json:"method,omitempty"`
	Points float64 `json:"points"`
	Checks []Check `json:"checks"`
	Fix    string  `json:"fix,omitempty"`
}

// Policy names the one that was examined. The built-in one has no file.
type Policy struct {
	File   string `json:"file,omitempty"`
	Digest string `json:"digest"`
}

// Report is one verification.
type Report struct {
	Version   int       `json:"version"`
	StartedAt time.Time `json:"startedAt"`
	Seconds   float64   `json:"seconds"`
	Caisson   string    `json:"caisson"`
	Host      string    `json:"host"`
	// Server is set if a running server was examined, and not only a policy on this host.
	Server bool   `json:"server"`
	Policy Policy `json:"policy"`
	// Stale is set on a stored report once the server has another policy.
	Stale bool `json:"stale,omitempty"`

	Profile  string `json:"profile"`
	Tier     string `json:"tier"`
	Boundary string `json:"boundary"`
	Runtime  string `json:"runtime"`

	// Partial is set if only some controls were chosen. Score is then Earned as a percentage of Possible.
	Partial  bool    `json:"partial"`
	Score    int     `json:"score"`
	Earned   float64 `json:"earned"`
	Possible int     `json:"possible"`
	// Notes say what the score does not show.
	Notes []string `json:"notes,omitempty"`
	Lines []Line   `json:"controls"`
}

// Total works out the score from the lines. It rounds down, so that no threshold is met by rounding.
func (r *Report) Total() {
	r.Earned, r.Possible, r.Score, r.Partial = 0, 0, 0, len(r.Lines) < len(Controls)
	most := 100
	for _, line := range r.Lines {
		r.Earned, r.Possible = r.Earned+line.Points, r.Possible+line.Weight
		if line.ID == "B1" && line.Status == Fail {
			most = withoutBoundary
		}
	}
	if r.Possible > 0 {
		r.Score = int(math.Floor(100 * r.Earned / float64(r.Possible)))
	}
	if r.Score > most {
		r.Score, r.Notes = most, append(r.Notes, "The score is capped, because B1 fails and the other controls rest on it.")
	}
}

// Count returns how many lines have a status.
func (r Report) Count(status Status) (count int) {
	for _, line := range r.Lines {
		if line.Status == status {
			count++
		}
	}
	return count
}

// Verdict is the status in words, marked if nothing was tried.
func (l Line) Verdict() string {
	switch {
	case l.Status == NotChecked:
		return "not checked"
	case l.Method == FromSettings:
		return string(l.Status) + " (settings only)"
	}
	return string(l.Status)
}

// Mark is a word for a check.
func (c Check) Mark() string {
	switch {
	case c.OK == nil:
		return "note"
	case *c.OK:
		return "ok"
	}
	return "no"
}
