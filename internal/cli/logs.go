package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/client"
)

func (a *app) logsCommand() *cobra.Command {
	var options client.LogOptions
	var since durationFlag
	var asJSON bool
	cmd := a.sdkCommand("logs ID", "Print what happened in a sandbox", cobra.ExactArgs(1),
		func(ctx context.Context, sdk *client.Client, args []string) error {
			if since != 0 {
				options.Since = time.Now().Add(-time.Duration(since))
			}
			for entry, err := range sdk.Sandbox(args[0]).Logs(ctx, options) {
				if err == nil {
					err = printLogEntry(entry, asJSON)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on until the sandbox ends")
	cmd.Flags().Var(&since, "since", "start this long ago")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each entry")
	return cmd
}

func printLogEntry(entry client.LogEntry, asJSON bool) error {
	if asJSON {
		return printJSONLine(entry)
	}
	// The message has the fields in it.
	_, err := fmt.Println(printable(fmt.Sprintf("%s %-5s %s", entry.Time.Local().Format(time.DateTime+".000"), entry.Level, entry.Message)))
	return err
}
