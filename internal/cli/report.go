package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// These bound a report without --all.
const (
	briefItems                = 12
	briefSubject, briefDetail = 72, 64
)

func (a *app) reportCommand() *cobra.Command {
	var asJSON, all bool
	cmd := &cobra.Command{
		Use:   "report SANDBOX",
		Short: "Show what a sandbox ran, changed, reached and was refused",
		Long: `Show what a sandbox ran, changed, reached and was refused, from the audit log.

The sandbox may be running or have ended, and no server is needed. "caisson run --report"
prints the report of its own sandbox, and "caisson run --json" has its ID.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if strings.Trim(args[0], ".") == "" {
				return errors.New("give the ID of a sandbox")
			}
			return a.withData(cmd.Context(), func(ctx context.Context, client *apiclient.Client) error {
				made, err := client.Report(ctx, args[0])
				switch {
				case err != nil:
					return err
				case asJSON:
					return printJSON(made)
				}
				return printReport(os.Stdout, made, all)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&all, "all", false, "list up to 1,000 items of each section, and shorten them less")
	return cmd
}

// addReport follows a run whose sandbox has ended.
func (t *task) addReport(result *runResult, asJSON bool) {
	ctx, cancel := cleanupContext()
	defer cancel()
	made, err := t.client.Report(ctx, t.sandbox.SandboxID)
	if err == nil && asJSON {
		result.Report = &made
	} else if err == nil {
		err = printReport(os.Stderr, made, false)
	}
	if err != nil {
		warn("no report of sandbox %s: %v", t.sandbox.SandboxID, err)
	}
}

func printReport(to io.Writer, r report.Report, all bool) error {
	var out strings.Builder
	line := func(format string, args ...any) {
		out.WriteString(strings.TrimRight(printable(fmt.Sprintf(format, args...)), " ") + "\n")
	}
	state := r.State
	if r.Cause != "" {
		state += " (" + r.Cause + ")"
	}
	line("Sandbox %s: %s", r.Sandbox, state)
	line("%s on %s, profile %s, for %s. Events from %s, over %s.", r.Template, r.Tier, r.Profile, r.Principal,
		r.First.Local().Format(time.DateTime), r.Last.Sub(r.First).Round(time.Millisecond))

	most, subjectWidth, detailWidth := briefItems, briefSubject, briefDetail
	if all {
		most, subjectWidth, detailWidth = math.MaxInt, math.MaxInt, math.MaxInt
	}
	var empty []string
	for _, section := range []struct {
		title string
		report.Section
	}{
		{"Alerts", r.Alerts}, {"Refused", r.Refused}, {"Findings", r.Findings}, {"Approvals", r.Approvals}, {"Ran", r.Ran},
		{"Programs", r.Programs}, {"Changed", r.Changed}, {"Connections", r.Connections}, {"System calls", r.Calls},
	} {
		items, left := section.Brief(most)
		if len(items) == 0 {
			empty = append(empty, strings.ToLower(section.title))
			continue
		}
		out.WriteString("\n" + section.title + "\n")
		subjects, kinds, widest := make([]string, len(items)), 0, 0
		for i, item := range items {
			if subjects[i] = fit(item.Subject, subjectWidth); item.Count > 1 {
				subjects[i] += " ×" + humanize.Comma(item.Count)
			}
			kinds, widest = max(kinds, len(item.Kind)), max(widest, min(len([]rune(subjects[i])), briefSubject))
		}
		for i, item := range items {
			line("  %-*s  %-*s  %s", kinds, item.Kind, widest, subjects[i], fit(item.Detail, detailWidth))
		}
		if left > 0 {
			line("  and %d more, which --all lists", left)
		}
		if section.More > 0 {
			line("  and %s events that only the audit log has", humanize.Comma(section.More))
		}
	}
	out.WriteString("\n")
	if len(empty) > 0 {
		line("Nothing recorded under: %s.", strings.Join(empty, ", "))
	}
	for _, note := range r.Notes {
		line("%s", note)
	}
	_, err := io.WriteString(to, out.String())
	return err
}

// fit makes a text one line of at most so many characters. It keeps the end of a path.
func fit(text string, width int) string {
	runes := []rune(printable(text))
	switch {
	case len(runes) <= width:
		return string(runes)
	case runes[0] == '/' && !strings.Contains(text, " "):
		return string(runes[:width/2]) + "…" + string(runes[len(runes)-width/2+1:])
	}
	return string(runes[:width-1]) + "…"
}
