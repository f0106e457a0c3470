package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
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

// group returns a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

func (a *app) keyCommand() *cobra.Command {
	var role string
	create := a.serverCommand("create NAME", "Make a key, and print its secret this once", 1,
		func(ctx context.Context, client *apiclient.Client, args []string) error {
			key, err := client.CreateKey(ctx, admin.KeyRequest{Name: args[0], Role: control.Role(role)})
			if err == nil {
				fmt.Println(key.Secret)
			}
			return err
		})
	create.Flags().StringVar(&role, "role", string(control.Agent), "agent, approver or admin")

	list := a.serverCommand("ls", "List the keys", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		keys, err := client.Keys(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"ID", "NAME", "ROLE", "CREATED"}}
		for _, key := range keys {
			rows = append(rows, []string{key.ID, key.Name, string(key.Role), key.CreatedAt.Local().Format(time.DateTime)})
		}
		return printTable(rows)
	})
	revoke := a.serverCommand("revoke ID", "End a key at once", 1, func(ctx context.Context, client *apiclient.Client, args []string) error {
		return client.RevokeKey(ctx, args[0])
	})
	return group("key", "Manage the server's API keys", create, list, revoke)
}
