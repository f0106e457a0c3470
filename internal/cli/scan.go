package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/finding"
)

func (a *app) scanCommand() *cobra.Command {
	scan := group("scan", "Look for risks in code, text, skills and MCP servers")
	scan.Long = scan.Short + ".\n\nA scan exits with 0 if it is clean, 1 if it has findings, and 2 if it failed."
	scan.AddCommand(a.scanTextCommand())
	scan.AddCommand(a.scanMCPCommand())
	scan.AddCommand(a.scanCodeCommand(), a.scanSkillCommand())
	return scan
}

// scanOutput holds the flags that all scanners share.
type scanOutput struct {
	format        formatFlag
	asJSON, sarif bool
	failOn        severityFlag
}

// addScanFlags gives a scanner its --format, --json, --sarif and --fail-on.
func addScanFlags(cmd *cobra.Command) *scanOutput {
	o := &scanOutput{format: "text", failOn: severityFlag{finding.Medium}}
	cmd.Flags().Var(&o.format, "format", "print text, json or sarif")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "as --format json")
	cmd.Flags().BoolVar(&o.sarif, "sarif", false, "as --format sarif")
	cmd.Flags().Var(&o.failOn, "fail-on", "exit with 1 from this severity up: info, low, medium, high or never")
	cmd.MarkFlagsMutuallyExclusive("format", "json", "sarif")
	return o
}

// forPeople reports whether the output is text.
func (o *scanOutput) forPeople() bool { return o.format == "text" && !o.asJSON && !o.sarif }

// finish prints a report, and returns what ends the command with its status.
func (o *scanOutput) finish(report finding.Report) (err error) {
	switch {
	case o.forPeople():
		lines := report.Lines()
		for i, line := range lines {
			lines[i] = printable(line)
		}
		_, err = fmt.Println(strings.Join(lines, "\n"))
	case o.asJSON || o.format == "json":
		err = printJSON(report.JSON())
	default:
		err = printJSON(report.SARIF(version))
	}
	if status := report.Status(o.failOn.Severity); err == nil && status != finding.StatusClean {
		return exitStatus(status)
	}
	return err
}

type formatFlag string

func (f *formatFlag) Type() string   { return "format" }
func (f *formatFlag) String() string { return string(*f) }

func (f *formatFlag) Set(text string) error {
	if *f = formatFlag(strings.ToLower(text)); !slices.Contains([]formatFlag{"text", "json", "sarif"}, *f) {
		return errors.New("it must be text, json or sarif")
	}
	return nil
}

type severityFlag struct{ finding.Severity }

func (s *severityFlag) Type() string { return "severity" }

func (s *severityFlag) Set(text string) error { return s.UnmarshalText([]byte(strings.ToLower(text))) }
