package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

func (a *app) usageCommand() *cobra.Command {
	var query control.UsageQuery
	var asJSON, asCSV bool
	cmd := a.dataCommand("usage", "Show what each team's sandboxes have used", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		rows, err := client.TeamUsage(ctx, query)
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(rows)
		case asCSV:
			return admin.WriteUsageCSV(os.Stdout, rows)
		}
		return printUsage(rows, query)
	})
	cmd.Example = "  caisson usage --from 2026-01-01 --to 2026-02-01 --per day --csv > january.csv"
	flags := cmd.Flags()
	flags.StringVar(&query.Team, "team", "", "only this `team` (default: all that the key may see)")
	for name, into := range map[string]*time.Time{"from": &query.From, "to": &query.To} {
		flags.Func(name, name+" this `time`, date in UTC, or duration ago", func(text string) (err error) {
			*into, err = parseMoment(text, time.UTC)
			return err
		})
	}
	flags.StringVar(&query.Per, "per", "", "a row for each `period`: hour, day or month")
	flags.BoolVar(&query.Principals, "principals", false, "a row for each key's name or person")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	return cmd
}

func printUsage(all []control.TeamUsage, query control.UsageQuery) error {
	rows := [][]string{{"TEAM", "PRINCIPAL", "FROM (UTC)", "SANDBOX S", "CPU S", "MEMORY GiB-S", "RESERVED GiB-S", "EGRESS"}}
	for _, u := range all {
		row := []string{u.Team, u.Principal, u.From.Format("2006-01-02 15:04")}
		for _, amount := range []float64{u.SandboxSeconds, u.CPUSeconds, u.MemoryGiBSeconds, u.ReservedGiBSeconds} {
			row = append(row, fmt.Sprintf("%.1f", amount))
		}
		rows = append(rows, append(row, humanize.IBytes(uint64(u.EgressBytes))))
	}
	for i := range rows {
		if query.Per == "" {
			rows[i] = slices.Delete(rows[i], 2, 3)
		}
		if !query.Principals {
			rows[i] = slices.Delete(rows[i], 1, 2)
		}
	}
	return printTable(rows)
}
