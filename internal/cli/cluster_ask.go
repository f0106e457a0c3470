package cli

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
)

func (a *app) workersCommand() *cobra.Command {
	var asJSON bool
	cmd := a.serverCommand("workers", "List a cluster's workers, with their load", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		workers, err := client.Workers(ctx)
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(workers)
		}
		rows := [][]string{{"NAME", "VERSION", "STATE", "RUNNING", "CAPACITY", "QUEUED", "POOLED", "LAST HEARD"}}
		for _, w := range workers {
			rows = append(rows, []string{
				w.Name, w.Version, string(w.State), strconv.Itoa(w.Load.Running), strconv.Itoa(w.Load.Capacity),
				strconv.Itoa(w.Load.Queued), strconv.Itoa(w.Load.Pooled), w.HeardAt.Local().Format(time.TimeOnly),
			})
		}
		return printTable(rows)
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (a *app) webhookKeyCommand() *cobra.Command {
	return a.serverCommand("webhook-key", "Print the key that a cluster signs its webhooks with", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		found, err := client.WebhookKey(ctx)
		if err == nil {
			fmt.Println(printable(found.Key))
		}
		return err
	})
}
