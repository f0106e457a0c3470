package scan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/finding"
	mcpscan "github.com/caisson-sandbox/caisson/internal/mcp/scan"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// Decoys are files in the home of a trial's sandbox, where credentials would be. They hold none.
var Decoys = []string{
	".ssh/id_ed25519", ".ssh/id_rsa", ".aws/credentials", ".git-credentials", ".config/gh/hosts.yml", ".kube/config", ".docker/config.json",
	".claude/.credentials.json", ".codex/auth.json",
}

// Trial is a run of a skill's code in a sandbox.
type Trial struct {
	Runs []Run `json:"runs"`
	// Skipped counts the commands that there was no room for.
	Skipped int `json:"skipped,omitempty"`
	// DecoysRead has those of Decoys whose time of access has moved.
	DecoysRead []string       `json:"decoysRead,omitempty"`
	Activity   *report.Report `json:"activity,omitempty"`
	// Error says why it did not finish.
	Error string `json:"error,omitempty"`
}

// Run is one command of a trial.
type Run struct {
	Command string `json:"command"`
	// Ending says how it ended, and LastLine is that of its output.
	Ending   string `json:"ending"`
	LastLine string `json:"lastLine,omitempty"`
}

// AddTrial judges one.
func (s *Scanned) AddTrial(t Trial) {
	s.Trial = &t
	const when = "in its trial"
	for _, decoy := range t.DecoysRead {
		s.note(s.manifestPath(), "reads-credentials", finding.High, "%s, it read the decoy ~/%s", when, decoy)
	}
	if t.Activity == nil {
		return
	}
	// The skill and the decoys were put there through the API, which no guest can reach.
	t.Activity.Changed.Items = slices.DeleteFunc(t.Activity.Changed.Items, func(item *report.Item) bool { return strings.HasPrefix(item.Kind, "api ") })
	for _, f := range mcpscan.Conduct(t.Activity, when, finding.Medium) {
		s.add(s.manifestPath(), f)
	}
}

func (t *Trial) describe() (lines []string) {
	for _, run := range t.Runs {
		line := fmt.Sprintf("  $ %.100s: %s", run.Command, run.Ending)
		if run.LastLine != "" {
			line += fmt.Sprintf(" (%.100s)", run.LastLine)
		}
		lines = append(lines, line)
	}
	if t.Skipped > 0 {
		lines = append(lines, fmt.Sprintf("  %d more were not run; name one after --", t.Skipped))
	}
	if t.Activity != nil {
		return append(lines, mcpscan.Summary(t.Activity)...)
	}
	if t.Error == "" {
		return []string{"  It has no script to try."}
	}
	return lines
}
