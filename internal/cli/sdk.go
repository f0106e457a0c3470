package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// sdkCommand returns a command that needs a server, and may take until a signal.
func (a *app) sdkCommand(use, short string, args cobra.PositionalArgs, run func(ctx context.Context, sdk *client.Client, args []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: args,
		RunE: func(cmd *cobra.Command, args []string) error {
			server, err := a.findServer(control.AdminKey, 0)
			if err != nil {
				return err
			}
			sdk, err := server.SDK()
			if err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			if err = run(ctx, sdk, args); err != nil && ctx.Err() != nil {
				return exitStatus(statusSignal + int(client.SIGINT))
			}
			return err
		},
	}
}

// showNotice passes on what the server has to say of a create or a resume.
func showNotice(sandbox *client.Sandbox) {
	if notice := sandbox.Notice(); notice != "" {
		warn("%s", notice)
	}
}
