package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/score"
	"github.com/caisson-sandbox/caisson/internal/verify"
)

type scoreFlags struct {
	host           hostFlags
	request        score.Request
	asJSON, latest bool
	htmlFile       string
	minScore       int
}

func (a *app) verifyCommand() *cobra.Command {
	var f scoreFlags
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Try each security control in real sandboxes, and score the deployment",
		Long: `Try each security control in real sandboxes, and score the deployment from 0 to 100.

It examines the running server. With --policy, or if there is no server, it examines that policy on this host.
The probes are harmless, and reach only endpoints of their own on loopback.

The exit status is 1 if the score is below --min-score, and 2 if there is no score.`,
		Example: `  caisson verify
  caisson verify --policy production.yaml --min-score 90 --html report.html
  caisson verify --profile strict --controls N,B1`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.minScore < 0 || f.minScore > 100 {
				return fmt.Errorf("--min-score is from 0 to 100, not %d", f.minScore)
			}
			if _, err := score.Choose(f.request.Controls); err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			report, err := a.verification(ctx, f)
			if ctx.Err() != nil {
				return errors.New("interrupted, so there is no score")
			} else if err != nil {
				return err
			}
			return f.deliver(report)
		},
	}
	flags := cmd.Flags()
	f.host.add(flags)
	flags.StringVar(&f.request.Profile, "profile", "", "the `profile` to examine (default: the API's)")
	flags.StringVar(&f.request.Tier, "tier", "", "the `tier` to examine (default: the profile's)")
	flags.StringSliceVar(&f.request.Controls, "controls", nil, "only these `controls` or groups, such as B1,N")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	flags.StringVar(&f.htmlFile, "html", "", "also write a report for an auditor to this `file`")
	flags.IntVar(&f.minScore, "min-score", 0, "exit with 1 if the score is below this `number`")
	flags.BoolVar(&f.latest, "latest", false, "show the server's last full report, and run nothing")
	for _, other := range []string{"policy", "profile", "tier", "controls"} {
		cmd.MarkFlagsMutuallyExclusive("latest", other)
	}
	return cmd
}

func (a *app) verification(ctx context.Context, f scoreFlags) (score.Report, error) {
	if f.host.policyFile == "" {
		switch client, err := a.findServer(control.AdminKey, 0); {
		case err == nil && f.latest:
			return client.LatestVerification(ctx)
		case err == nil:
			return client.Verify(ctx, f.request)
		case f.latest || !errors.Is(err, errNoServer):
			return score.Report{}, err
		}
	}
	options, err := a.options(f.host, slog.LevelWarn)
	if err != nil {
		return score.Report{}, err
	}
	return verify.Run(ctx, options.Deployment(), f.request)
}

func (f scoreFlags) deliver(report score.Report) (err error) {
	if f.asJSON {
		err = printJSON(report)
	} else {
		_, err = os.Stdout.WriteString(describeVerification(report))
	}
	if f.htmlFile != "" && err == nil {
		var page bytes.Buffer
		if err = report.WriteHTML(&page); err == nil {
			err = os.WriteFile(f.htmlFile, page.Bytes(), 0o666)
		}
	}
	switch {
	case err != nil:
		return err
	case report.Stale && f.minScore > 0:
		return errors.New("the policy has changed since that report, so it cannot meet --min-score: leave out --latest")
	case report.Score < f.minScore:
		warn("the score %d is below the %d of --min-score", report.Score, f.minScore)
		return exitStatus(1)
	}
	return nil
}

func describeVerification(report score.Report) string {
	var out strings.Builder
	say := func(format string, args ...any) { out.WriteString(printable(fmt.Sprintf(format, args...)) + "\n") }
	var group string
	var short []string
	for _, line := range report.Lines {
		if line.Group != group {
			group = line.Group
			say("%s", strings.ToUpper(group))
		}
		say("%s  %s: %s, %v of %d", line.ID, line.Title, strings.ToUpper(line.Verdict()), line.Points, line.Weight)
		for _, check := range line.Checks {
			if check.Setting {
				check.Text += " (setting)"
			}
			say("    %-4s %s", check.Mark(), check.Text)
		}
		if line.Fix != "" {
			say("    Fix: %s", line.Fix)
		}
		if lost := float64(line.Weight) - line.Points; lost > 0 {
			short = append(short, fmt.Sprintf("%s (%v)", line.ID, lost))
		}
		say("")
	}

	subject := "with no server"
	if report.Server {
		subject = "the running server's"
	}
	say("Policy   %s, %s", cmp.Or(report.Policy.File, "built in"), subject)
	say("Profile  %s on %s, behind %s", report.Profile, report.Tier, report.Boundary)
	say("Controls %d pass, %d fail, %d not checked, in %v s", report.Count(score.Pass), report.Count(score.Fail), report.Count(score.NotChecked), report.Seconds)
	if short != nil {
		say("Lost     %s", strings.Join(short, ", "))
	}
	for _, note := range report.Notes {
		say("Note     %s", note)
	}
	if report.Stale {
		say("Note     The server's policy has changed since this report was made.")
	}
	if report.Partial {
		say("Score    %d of 100, for the chosen controls only", report.Score)
	} else {
		say("Score    %d of 100", report.Score)
	}
	return out.String()
}
