//go:build linux

package cli

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/bench"
	"github.com/caisson-sandbox/caisson/internal/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	var host hostFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host can enforce, and how to fix the rest",
		Long:  "Say what this host can enforce, and how to fix the rest. The exit status is 1 if sandboxes cannot run as they should.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := a.options(host, slog.LevelError)
			if err != nil {
				return err
			}
			findings := doctor.Examine(cmd.Context(), options)
			if asJSON {
				err = printJSON(findings)
			}
			for _, finding := range findings {
				if !asJSON {
					fmt.Printf("%-5s %-16s %s\n", finding.Verdict, finding.Subject, printable(finding.Detail))
					if finding.Fix != "" {
						fmt.Printf("%22s Fix: %s\n", "", finding.Fix)
					}
				}
				if finding.Verdict == doctor.Fail {
					err = exitStatus(1)
				}
			}
			return err
		},
	}
	host.add(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (a *app) benchCommand() *cobra.Command {
	var host hostFlags
	var rounds int
	var parts []string
	var tiers bench.TierOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure speed and memory beside their baselines",
		Long: `Measure speed and memory beside their baselines, with servers of its own.

The baseline of caisson run is srt, from the npm package @anthropic-ai/sandbox-runtime, if it is on PATH.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if rounds < 1 {
				return fmt.Errorf("--rounds must be at least 1, not %d", rounds)
			}
			options, err := a.options(host, slog.LevelWarn)
			if err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			var report bench.Report
			if tiers.Rounds = rounds; tiers.Tiers == nil {
				report, err = bench.Run(ctx, options, rounds, parts)
			} else {
				report, err = bench.RunTiers(ctx, options, tiers)
			}
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(report)
			}
			return printTable(report.Table())
		},
	}
	host.addWaive(cmd.Flags())
	cmd.Flags().StringSliceVar(&tiers.Tiers, "tiers", nil, "compare these `tiers` instead, gvisor first")
	cmd.Flags().StringVar(&tiers.MicroVM, "microvm", "{}", "the policy's tiers.microvm for --tiers, as `YAML`")
	cmd.Flags().StringVar(&tiers.Inputs, "inputs", "", "the `file` of real work for --tiers, from scripts/bench-inputs.sh")
	cmd.Flags().StringSliceVar(&parts, "parts", nil, "measure only these `parts`: "+strings.Join(bench.Parts(), ", "))
	cmd.MarkFlagsRequiredTogether("tiers", "inputs")
	cmd.MarkFlagsMutuallyExclusive("tiers", "parts")
	cmd.Flags().IntVar(&rounds, "rounds", 40, "how many times each is measured")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
