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
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func (a *app) keyCommand() *cobra.Command {
	var request admin.KeyRequest
	create := a.serverCommand("create NAME", "Make a key, and print its secret this once", 1,
		func(ctx context.Context, client *apiclient.Client, args []string) error {
			if request.Name = args[0]; request.Profiles != nil && len(request.Profiles) == 0 {
				return errEmptyProfile
			}
			key, err := client.CreateKey(ctx, request)
			if err == nil {
				fmt.Println(key.Secret)
			}
			return err
		})
	create.Example = "  caisson key create ci --team data --profile strict --expires 90d"
	create.Flags().StringVar((*string)(&request.Role), "role", string(control.Agent), "agent, approver or admin")
	create.Flags().StringSliceVar(&request.Profiles, "profile", nil, "the `profiles` that it may use (default: all of its team's)")
	create.Flags().Func("expires", "`when` it ends: a duration from now such as 90d, a date or a time (default: never)", func(text string) (err error) {
		if lasts, err := policy.ParseDuration(text); err == nil {
			request.ExpiresAt = time.Now().Add(lasts)
			return nil
		}
		request.ExpiresAt, err = parseMoment(text, time.Local)
		return err
	})

	var asJSON bool
	list := a.serverCommand("ls", "List a team's keys", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		keys, err := client.Keys(ctx, request.Team)
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(keys)
		}
		rows := [][]string{{"ID", "NAME", "ROLE", "CREATED", "EXPIRES", "PROFILES"}}
		for _, key := range keys {
			rows = append(rows, []string{key.ID, key.Name, string(key.Role), key.CreatedAt.Local().Format(time.DateTime), expiryText(key.ExpiresAt), profilesText(key.Profiles)})
		}
		return printTable(rows)
	})
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	for _, cmd := range []*cobra.Command{create, list} {
		// An empty one, as from an unset variable, must not mean the operator's own.
		cmd.Flags().Func("team", teamFlagUsage, func(name string) error {
			if request.Team = name; name == "" {
				return errors.New("it needs a name")
			}
			return nil
		})
	}
	revoke := a.serverCommand("revoke ID", "End a key at once, with its tokens and open calls", 1, func(ctx context.Context, client *apiclient.Client, args []string) error {
		return client.RevokeKey(ctx, args[0])
	})
	return group("key", "Manage the server's API keys", create, list, revoke)
}

func expiryText(at time.Time) string {
	switch {
	case at.IsZero():
		return "never"
	case at.Before(time.Now()):
		return "expired"
	}
	return at.Local().Format(time.DateTime)
}
