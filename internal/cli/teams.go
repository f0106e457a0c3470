package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const teamFlagUsage = "the `team`, which only the operator can choose (default: the caller's)"

func (a *app) teamCommand() *cobra.Command {
	create := a.teamSettingsCommand("create NAME", "Make a team",
		func(ctx context.Context, client *apiclient.Client, name string, settings control.TeamSettings) error {
			_, err := client.CreateTeam(ctx, admin.TeamRequest{Name: name, TeamSettings: settings})
			if err == nil {
				warn("team %s has no keys yet: \"caisson key create NAME --team %[1]s --role admin\" makes one", name)
			}
			return err
		})
	create.Example = "  caisson team create data --profile standard --sandboxes 20 --memory 32GiB"
	set := a.teamSettingsCommand("set NAME", "Change a team's profiles or quotas",
		func(ctx context.Context, client *apiclient.Client, name string, settings control.TeamSettings) error {
			if settings.Profiles == nil && len(settings.Quotas) == 0 {
				return errors.New("give --profile, --all-profiles or a quota; see \"caisson team set --help\"")
			}
			changed, err := client.ChangeTeam(ctx, name, settings)
			if err != nil {
				return err
			}
			return printTeam(changed)
		})
	set.Example = "  caisson team set data --sandboxes 50 --memory none"

	var asJSON, force bool
	list := a.serverCommand("ls", "List the teams", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		teams, err := client.Teams(ctx)
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(teams)
		}
		return printTeams(teams)
	})
	show := a.serverCommand("show NAME", "Show a team's quotas, and what it uses of each", 1, func(ctx context.Context, client *apiclient.Client, args []string) error {
		team, err := client.Team(ctx, args[0])
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(team)
		}
		return printTeam(team)
	})
	for _, cmd := range []*cobra.Command{list, show} {
		cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	}
	remove := a.serverCommand("rm NAME", "Remove a team, with its keys, secrets and cassettes", 1, func(ctx context.Context, client *apiclient.Client, args []string) error {
		return client.RemoveTeam(ctx, args[0], force)
	})
	remove.Flags().BoolVar(&force, "force", false, "also kill its sandboxes, and delete its snapshots, volumes and templates")
	return group("team", "Manage teams and their quotas", create, set, list, show, remove)
}

func (a *app) teamSettingsCommand(use, short string, run func(context.Context, *apiclient.Client, string, control.TeamSettings) error) *cobra.Command {
	settings := control.TeamSettings{Quotas: map[store.Resource]*float64{}}
	var allProfiles bool
	cmd := a.serverCommand(use, short, 1, func(ctx context.Context, client *apiclient.Client, args []string) error {
		if settings.Profiles != nil && len(settings.Profiles) == 0 {
			return errEmptyProfile
		}
		if allProfiles {
			settings.Profiles = []string{}
		}
		return run(ctx, client, args[0], settings)
	})
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&settings.Profiles, "profile", nil, "the `profiles` that it may use")
	flags.BoolVar(&allProfiles, "all-profiles", false, "let it use every profile, as a new team may")
	cmd.MarkFlagsMutuallyExclusive("profile", "all-profiles")
	for _, q := range control.Quotas {
		flags.Var(quotaFlag{q, settings.Quotas}, q.Flag, "its quota for "+q.Noun+", or none")
	}
	return cmd
}

// errEmptyProfile keeps an unset variable in a script from granting every profile.
var errEmptyProfile = errors.New("--profile needs a name")

// quotaFlag sets one quota, or with "none" lifts it.
type quotaFlag struct {
	control.Quota
	into map[store.Resource]*float64
}

func (f quotaFlag) String() string { return "" }

func (f quotaFlag) Type() string {
	if f.IsSize() {
		return "size"
	}
	return "number"
}

func (f quotaFlag) Set(text string) error {
	if text == "none" {
		f.into[f.Resource] = nil
		return nil
	}
	if f.IsSize() {
		size, err := policy.ParseSize(text)
		f.into[f.Resource] = new(float64(size))
		return err
	}
	amount, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return errors.New("give a number, or none")
	}
	f.into[f.Resource] = &amount
	return nil
}

func profilesText(profiles []string) string {
	if profiles == nil {
		return "all"
	}
	return cmp.Or(strings.Join(profiles, ","), "none")
}

func printTeams(teams []control.Team) error {
	rows := [][]string{{"NAME", "SANDBOXES", "CPUS", "MEMORY", "SNAPSHOTS", "VOLUMES", "TEMPLATES", "PROFILES"}}
	for _, team := range teams {
		row := []string{team.Name}
		for _, resource := range []store.Resource{store.RunningSandboxes, store.CPUs, store.MemoryBytes, store.Snapshots, store.Volumes, store.Templates} {
			q := control.QuotaOf(resource)
			cell := q.Format(team.Used[resource])
			if quota, limited := team.Quotas[resource]; limited {
				cell += "/" + q.Format(quota)
			}
			row = append(row, cell)
		}
		rows = append(rows, append(row, profilesText(team.Profiles)))
	}
	return printTable(rows)
}

func printTeam(team control.Team) error {
	fmt.Printf("%s\n\n", printable(fmt.Sprintf("team %s, profiles: %s", team.Name, profilesText(team.Profiles))))
	rows := [][]string{{"QUOTA", "USED", "LIMIT"}}
	for _, q := range control.Quotas {
		row := []string{q.Flag, "-", "none"}
		if used, counted := team.Used[q.Resource]; counted {
			row[1] = q.Format(used)
		}
		if quota, limited := team.Quotas[q.Resource]; limited {
			row[2] = q.Format(quota)
		}
		rows = append(rows, row)
	}
	return printTable(rows)
}
