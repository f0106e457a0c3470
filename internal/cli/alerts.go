package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

const (
	alertPoll   = 500 * time.Millisecond
	alertLayout = "%-19s  %-19s  %-7s  %-20s  %-10s  %s"
)

type alertFlags struct {
	query          control.AlertQuery
	since          durationFlag
	follow, asJSON bool
}

func (a *app) alertsCommand() *cobra.Command {
	var f alertFlags
	cmd := &cobra.Command{
		Use: "alerts", Short: "List alerts, and release the sandboxes that they have paused", Args: cobra.NoArgs,
		Example: `  caisson alerts --since 1h --kind denied_destination
  caisson alerts --follow --json`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.listAlerts(cmd.Context(), f) },
	}
	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List them", Args: cobra.NoArgs, RunE: cmd.RunE}
	for _, lister := range []*cobra.Command{cmd, ls} {
		flags := lister.Flags()
		flags.StringVar(&f.query.Sandbox, "sandbox", "", "only those of the sandbox with this `ID`")
		flags.StringVar(&f.query.Principal, "principal", "", "only those of the keys with this `name`")
		flags.StringVar((*string)(&f.query.Kind), "kind", "", "only those of this `kind`, such as mount")
		flags.Var(&f.since, "since", "start this long ago")
		flags.IntVarP(&f.query.Limit, "limit", "n", 100, "how many of the latest to show, or 0 for all")
		flags.BoolVarP(&f.follow, "follow", "f", false, "go on until interrupted")
		flags.BoolVar(&f.asJSON, "json", false, "print a line of JSON for each alert")
	}
	release := &cobra.Command{
		Use: "release SANDBOX", Short: "Let a sandbox that an alert has paused be resumed", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withServer(cmd.Context(), func(ctx context.Context, client *apiclient.Client) error { return client.Release(ctx, args[0]) })
		},
	}
	relearn := &cobra.Command{
		Use: "relearn NAME", Short: "Forget the baseline of a key, and learn it again", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withData(cmd.Context(), func(ctx context.Context, client *apiclient.Client) error { return client.Relearn(ctx, args[0]) })
		},
	}
	cmd.AddCommand(ls, release, a.baselinesCommand(), relearn)
	return cmd
}

func (a *app) listAlerts(ctx context.Context, f alertFlags) error {
	query, all := f.query, f.query.Limit == 0
	if query.Limit < 0 || query.Limit > control.MaxAlerts {
		return fmt.Errorf("--limit must be from 1 to %d, or 0 for all", control.MaxAlerts)
	}
	if f.since != 0 {
		query.Since = time.Now().Add(-time.Duration(f.since))
	}
	if all {
		query.From, query.Limit = new(int64), control.MaxAlerts
	}
	for first := true; ; first = false {
		var page control.AlertPage
		// Anew for each page, so that following outlasts a server's restart.
		err := a.withData(ctx, func(ctx context.Context, client *apiclient.Client) (err error) {
			page, err = client.Alerts(ctx, query)
			return err
		})
		if _, refused := errors.AsType[*apiclient.Error](err); err != nil && (first || refused || !f.follow) {
			return err
		} else if err != nil {
			time.Sleep(alertPoll)
			continue
		}
		if first && !f.asJSON {
			fmt.Printf(alertLayout+"\n", "TIME", "KIND", "ACTION", "SANDBOX", "PRINCIPAL", "WHAT")
		}
		for _, raised := range page.Alerts {
			if err := printAlert(raised, f.asJSON); err != nil {
				return err
			}
		}
		more := query.From != nil && len(page.Alerts) == query.Limit
		if query.From, query.Limit = &page.Next, control.MaxAlerts; more {
			continue
		}
		if !f.follow {
			return nil
		}
		time.Sleep(alertPoll)
	}
}

func printAlert(raised control.Alert, asJSON bool) error {
	if asJSON {
		return printJSONLine(raised)
	}
	what := raised.Message
	if raised.Subject != "" {
		what += ": " + raised.Subject
	}
	if raised.Repeats > 0 {
		what += fmt.Sprintf(" (after %d more of its kind)", raised.Repeats)
	}
	_, err := fmt.Println(printable(fmt.Sprintf(alertLayout,
		raised.Time.Local().Format(time.DateTime), raised.Kind, raised.Action, cmp.Or(raised.Sandbox, "-"), raised.Principal, what)))
	return err
}

func (a *app) baselinesCommand() *cobra.Command {
	var asJSON bool
	list := func(ctx context.Context, client *apiclient.Client) error {
		all, err := client.Baselines(ctx)
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(all)
		}
		rows := [][]string{{"PRINCIPAL", "STATE", "ENDPOINTS", "SENT", "RECEIVED", "PERMISSIONS"}}
		for _, b := range all {
			state := "watching"
			if left := time.Until(b.LearnsUntil); left > 0 {
				state = "learning for " + wholeSeconds(left)
			}
			rows = append(rows, []string{
				b.Principal, state, strconv.Itoa(len(b.Endpoints)), humanize.IBytes(uint64(b.Usual[alert.Sent])),
				humanize.IBytes(uint64(b.Usual[alert.Received])), strconv.FormatInt(b.Usual[alert.Asking], 10),
			})
		}
		return printTable(rows)
	}
	cmd := &cobra.Command{
		Use: "baselines", Short: "Show what is usual for each key in a period", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.withData(cmd.Context(), list) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with the endpoints")
	return cmd
}
