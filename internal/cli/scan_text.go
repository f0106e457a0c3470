package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/guard"
)

func (a *app) scanTextCommand() *cobra.Command {
	var scan textScan
	var policyFile string
	cmd := &cobra.Command{
		Use:   "text [FILE...]",
		Short: "Look for secrets, personal data and injected instructions in text",
		Long: "Look for stored secrets, other credentials, personal data and injected instructions,\n" +
			"as the guard does in a sandbox's output. With no FILE, or with -, it reads standard input.",
		Example: "  caisson scan text reply.txt\n  some-tool | caisson scan text --mask",
	}
	out := addScanFlags(cmd)
	cmd.Flags().BoolVar(&scan.mask, "mask", false, "print the text with every finding masked, and the findings on standard error")
	cmd.Flags().StringVar(&scan.profile, "profile", "", "the profile whose guard settings apply (default: the policy's default)")
	cmd.Flags().StringVar(&policyFile, "policy", "", "the policy `file` (default: the server's, or the built-in profiles)")
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		if scan.mask && !out.forPeople() {
			return errors.New("--mask prints the text, so it cannot go with JSON or SARIF")
		}
		if len(files) == 0 {
			if term.IsTerminal(int(os.Stdin.Fd())) {
				return errors.New("name a file, or pipe the text in")
			}
			files = []string{"-"}
		}
		err := a.withoutSandboxes(cmd.Context(), policyFile, func(client *apiclient.Client) error {
			for _, file := range files {
				if err := scan.add(cmd.Context(), client, file); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		report := scan.report
		report.Scanner, report.Unit, report.Details = "text", "text", map[string]any{"spans": append([]textSpan{}, scan.spans...)}
		if !scan.mask {
			return out.finish(report)
		}
		if len(report.Findings)+len(report.Failures) > 0 {
			for _, line := range report.Lines() {
				fmt.Fprintln(os.Stderr, printable(line))
			}
		}
		if status := report.Status(out.failOn.Severity); status != finding.StatusClean {
			return exitStatus(status)
		}
		return nil
	}
	return cmd
}

type textScan struct {
	profile string
	mask    bool
	report  finding.Report
	spans   []textSpan
}

// textSpan is a finding as the guard gives it.
type textSpan struct {
	File string `json:"file"`
	guard.Finding
}

// add scans a file. One that cannot be read is a failure in the report; an error would be the same for all.
func (s *textScan) add(ctx context.Context, client *apiclient.Client, file string) error {
	text, err := readText(file)
	if file == "-" {
		file = "stdin"
	}
	if err != nil {
		if inPath, ok := errors.AsType[*fs.PathError](err); ok {
			err = inPath.Err
		}
		s.report.Failures = append(s.report.Failures, fmt.Sprintf("%s: %v", file, err))
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	result, err := client.GuardBytes(ctx, text, s.profile, "scan")
	if err != nil {
		return err
	}
	s.report.Scanned++
	slices.SortStableFunc(result.Findings, func(a, b guard.Finding) int { return cmp.Compare(a.Start, b.Start) })
	line, counted := 1, int64(0)
	for _, f := range result.Findings {
		if f.Start < 0 || f.End < f.Start || f.End > int64(len(text)) {
			return fmt.Errorf("the server's findings lie outside %s", file)
		}
		line, counted = line+bytes.Count(text[counted:f.Start], []byte("\n")), f.Start
		s.report.Findings, s.spans = append(s.report.Findings, describeTextFinding(f, file, line)), append(s.spans, textSpan{file, f})
	}
	switch {
	case result.Unlisted > 0:
		s.report.Failures = append(s.report.Failures,
			fmt.Sprintf("%s: %d findings are past the limit of %d; split the text", file, result.Unlisted, len(result.Findings)))
	case result.Blocked && len(result.Findings) == 0:
		s.report.Failures = append(s.report.Failures, file+": "+result.Reason)
	case s.mask && result.Blocked:
		warn("%s: %s", printable(file), printable(result.Reason))
	case s.mask:
		return printMasked(text, result.Findings)
	}
	return nil
}

func readText(file string) (text []byte, err error) {
	from, err := openInput(file)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	if text, err = io.ReadAll(io.LimitReader(from, int64(control.MaxGuardText)+1)); len(text) > int(control.MaxGuardText) {
		return nil, fmt.Errorf("it is larger than %v", control.MaxGuardText)
	}
	return text, err
}

func describeTextFinding(f guard.Finding, file string, line int) finding.Finding {
	described := finding.Finding{Rule: string(f.Kind) + "-" + f.Rule, Severity: finding.Medium, File: file, Line: line}
	switch f.Kind {
	case guard.Secret:
		described.Rule, described.Severity, described.Message = "stored-secret", finding.High, "the stored secret "+f.Rule
	case guard.Credential:
		described.Severity, described.Message = finding.High, "a credential"
	case guard.Personal:
		described.Message = "personal data"
	case guard.Injection:
		described.Message = "hidden text or instructions to a model"
	default:
		described.Rule, described.Message = string(f.Kind), "the classifier's label "+f.Rule
	}
	if f.Action == guard.Block {
		described.Severity, described.Message = finding.High, described.Message+", which the profile blocks"
	}
	return described
}

// printMasked masks recorded kinds too. A classifier's label is about the whole text, and masks nothing.
func printMasked(text []byte, findings []guard.Finding) error {
	out, passed := make([]byte, 0, len(text)), int64(0)
	for _, f := range findings {
		if slices.Contains(guard.Kinds, f.Kind) && f.End > passed {
			out, passed = append(append(out, text[passed:max(passed, f.Start)]...), f.Mask()...), f.End
		}
	}
	if out = append(out, text[passed:]...); term.IsTerminal(int(os.Stdout.Fd())) {
		out = []byte(printableLines(string(out)))
	}
	_, err := os.Stdout.Write(out)
	return err
}
