package cli

import (
	"context"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

type clientFunc = func(ctx context.Context, client *apiclient.Client, args []string) error

// serverCommand returns a command that takes so many arguments and needs a server.
func (a *app) serverCommand(use, short string, count int, run clientFunc) *cobra.Command {
	return clientCommand(a.withServer, use, short, count, run)
}

// dataCommand is serverCommand for one that can do without.
func (a *app) dataCommand(use, short string, count int, run clientFunc) *cobra.Command {
	return clientCommand(a.withData, use, short, count, run)
}

func clientCommand(with func(context.Context, func(context.Context, *apiclient.Client) error) error, use, short string, count int, run clientFunc) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(count),
		RunE: func(cmd *cobra.Command, args []string) error {
			return with(cmd.Context(), func(ctx context.Context, client *apiclient.Client) error { return run(ctx, client, args) })
		},
	}
}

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

// group returns a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// untilSignalled returns a context that the first signal ends. A second ends the process.
func untilSignalled(parent context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{unix.SIGINT, unix.SIGTERM}
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		signals = append(signals, unix.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(parent, signals...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
