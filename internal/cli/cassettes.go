package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/control"
)

func (a *app) cassetteCommand() *cobra.Command {
	list := a.dataCommand("ls", "List the recordings", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		cassettes, err := client.Cassettes(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"NAME", "TEMPLATE", "RECORDED"}}
		for _, c := range cassettes {
			rows = append(rows, []string{c.Name, c.Template, c.RecordedAt.Local().Format(time.DateTime)})
		}
		err = printTable(rows)
		for _, c := range cassettes {
			if c.Cut {
				warn("warning: the end of %s was lost with the worker that recorded it", printable(c.Name))
			}
		}
		return err
	})
	remove := a.dataCommand("rm NAME", "Remove a recording", 1, func(ctx context.Context, client *apiclient.Client, args []string) error {
		if err := cassette.CheckName(args[0]); err != nil {
			return err
		}
		return client.RemoveCassette(ctx, args[0])
	})
	return group("cassette", "Manage recordings", list, remove)
}

func (a *app) replayCommand() *cobra.Command {
	var host hostFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "replay NAME",
		Short: "Run a recording's commands, cells and uploads again, and show what differs",
		Long: `Run a recording's commands, cells and uploads again, in a new sandbox whose requests are
answered from the recording, and show where the output differs. The exit status is then 1,
and 125 when Caisson fails or refuses.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cassette.CheckName(args[0]); err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			reached, err := a.serverOrEmbedded(ctx, host)
			if err != nil {
				return err
			}
			defer reached.release()
			report, err := reached.client.Replay(ctx, args[0])
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(report)
			} else {
				printReplay(report)
			}
			if err == nil && !report.Same {
				err = exitStatus(1)
			}
			return err
		},
	}
	host.add(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printReplay(report control.ReplayReport) {
	if report.ImageChanged {
		warn("the template's image is not the one that was recorded with")
	}
	differing := 0
	for i, step := range report.Steps {
		verdict := "same"
		if !step.Compared {
			verdict = "rerun"
		} else if step.Difference != "" {
			verdict, differing = "DIFFERS", differing+1
		}
		fmt.Printf("%3d %-7s %s\n%s", i+1, verdict, printable(step.Summary), printableLines(step.Difference))
	}
	for _, miss := range report.Misses {
		fmt.Println("MISSED", printableLines(miss.Error()))
	}
	fmt.Printf("%d of %d steps differ, and %d requests were not in the recording.\n", differing, len(report.Steps), len(report.Misses))
}
