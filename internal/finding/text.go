package finding

import (
	"cmp"
	"fmt"
	"strings"
)

// Lines returns the report for people. They hold others' text, line breaks
// included, which the caller must make safe for a terminal.
func (r Report) Lines() []string {
	lines := append([]string{}, r.Preface...)
	if len(lines) > 0 {
		lines = append(lines, "")
	}
	var counts [Never]int
	for _, f := range r.sorted() {
		counts[f.Severity]++
		line := fmt.Sprintf("%s: %s [%s]", f.Severity, f.Message, f.Rule)
		if place := f.Place(); place != "" {
			line = place + ": " + line
		}
		lines = append(lines, line)
		if f.Excerpt != "" {
			lines = append(lines, "    | "+f.Excerpt)
		}
	}
	for _, failure := range r.Failures {
		lines = append(lines, "not scanned: "+failure)
	}

	scanned := count(r.Scanned, cmp.Or(r.Unit, "input"))
	summary := fmt.Sprintf("No findings in %s.", scanned)
	if len(r.Findings) > 0 {
		var parts []string
		for severity := High; severity >= Info; severity-- {
			if counts[severity] > 0 {
				parts = append(parts, fmt.Sprint(counts[severity], " ", severity))
			}
		}
		summary = fmt.Sprintf("%s in %s: %s.", count(len(r.Findings), "finding"), scanned, strings.Join(parts, ", "))
	}
	if len(r.Failures) > 0 {
		summary += " The scan is incomplete."
	}
	return append(lines, summary)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
