package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

const drainPoll = 200 * time.Millisecond

func (a *app) drainCommand() *cobra.Command {
	var now, noWait, undo, show bool
	timeout := durationFlag(admin.DefaultDrain)
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Have the server take no new work, and wait until nothing runs",
		Long: `Have the server take no new work, and wait until nothing runs.

/readyz answers 503, and so does whatever would start or resume a sandbox. Sandboxes that still run
at the timeout are paused. The drain lasts until --undo, which resumes those, or until a restart.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.findServer(control.AdminKey, 0)
			if err != nil {
				return err
			}
			var status control.Drain
			switch ctx := cmd.Context(); {
			case show:
				status, err = client.DrainStatus(ctx)
			case undo:
				status, err = client.EndDrain(ctx)
			default:
				if now {
					timeout = 0
				}
				if status, err = client.StartDrain(ctx, time.Duration(timeout)); err == nil && !noWait {
					status, err = awaitDrained(ctx, client, status)
				}
			}
			if err != nil {
				return err
			}
			fmt.Println(describeDrain(status))
			if printAffected(status.Failed); status.Failed != nil && !show {
				return exitStatus(1)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.Var(&timeout, "timeout", "how long running sandboxes have before they are paused")
	flags.BoolVar(&now, "now", false, "pause them at once")
	flags.BoolVar(&noWait, "no-wait", false, "return once the drain has begun")
	flags.BoolVar(&undo, "undo", false, "take new work again, and resume what the drain paused")
	flags.BoolVar(&show, "status", false, "only say how far a drain has come")
	cmd.MarkFlagsMutuallyExclusive("timeout", "now", "undo", "status")
	return cmd
}

func awaitDrained(ctx context.Context, client *apiclient.Client, status control.Drain) (_ control.Drain, err error) {
	if status.Running+status.Builds > 0 {
		warn("%s", describeDrain(status))
	}
	for err == nil && status.Running+status.Builds > 0 && status.Failed == nil {
		time.Sleep(drainPoll)
		if status, err = client.DrainStatus(ctx); err == nil && !status.Draining {
			err = errors.New("the drain was undone, or the server has restarted")
		}
	}
	return status, err
}

func describeDrain(status control.Drain) string {
	switch {
	case !status.Draining:
		return fmt.Sprintf("Taking new work. Sandboxes running: %d.", status.Running)
	case status.Running+status.Builds == 0:
		return fmt.Sprintf("Drained. Sandboxes that it paused: %d.", status.Paused)
	}
	return fmt.Sprintf("Draining until %s. Sandboxes running: %d. Builds: %d.", status.Deadline.Local().Format(time.DateTime), status.Running, status.Builds)
}
