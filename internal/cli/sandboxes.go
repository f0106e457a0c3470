package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// collect returns all that a list yields, and never nil, which JSON would print as null.
func collect[Item any](list iter.Seq2[Item, error]) ([]Item, error) {
	all := []Item{}
	for item, err := range list {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

// filterFlags pick sandboxes.
type filterFlags struct {
	state    string
	metadata pairsFlag
}

func (f *filterFlags) add(flags *pflag.FlagSet) {
	f.metadata = pairsFlag{}
	flags.StringVar(&f.state, "state", "", "only those in this `state`: running or paused")
	flags.VarP(f.metadata, "metadata", "m", "only those with this metadata; give it again for more that they must have")
}

func (f *filterFlags) list(ctx context.Context, sdk *client.Client) ([]client.Info, error) {
	return collect(sdk.List(ctx, client.Filter{State: client.State(f.state), Metadata: f.metadata}))
}

func (a *app) lsCommand() *cobra.Command {
	var asJSON, quiet bool
	var filter filterFlags
	cmd := a.sdkCommand("ls", "List the server's sandboxes, running and paused", cobra.NoArgs,
		func(ctx context.Context, sdk *client.Client, _ []string) error {
			sandboxes, err := filter.list(ctx, sdk)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(sandboxes)
			}
			var rows [][]string
			if !quiet {
				rows = append(rows, []string{"ID", "TEMPLATE", "CPUS", "MEMORY", "STATE", "AGE", "ENDS IN", "METADATA"})
			}
			for _, s := range sandboxes {
				endsIn := "-"
				if s.State == client.Running {
					endsIn = wholeSeconds(time.Until(s.Deadline))
				}
				row := []string{
					s.ID, s.Template, fmt.Sprint(s.CPUs), (policy.Size(s.MemoryMiB) * policy.MiB).String(),
					string(s.State), wholeSeconds(time.Since(s.StartedAt)), endsIn, formatPairs(s.Metadata),
				}
				if quiet {
					row = row[:1]
				}
				rows = append(rows, row)
			}
			return printTable(rows)
		})
	cmd.Aliases = []string{"list"}
	filter.add(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the IDs")
	return cmd
}

func formatPairs(pairs map[string]string) string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		words = append(words, fmt.Sprintf("%.40s=%.60s", name, pairs[name]))
	}
	return strings.Join(words, " ")
}

func (a *app) killCommand() *cobra.Command {
	var all bool
	var filter filterFlags
	picks := func() bool { return all || filter.state != "" || len(filter.metadata) > 0 }
	checkArgs := func(_ *cobra.Command, ids []string) error {
		if picks() == (len(ids) > 0) {
			return errors.New("either name the sandboxes, or pick them with --metadata, --state or --all")
		}
		return nil
	}
	cmd := a.sdkCommand("kill {ID... | --metadata KEY=VALUE | --state STATE | --all}", "End sandboxes, and print the IDs of those picked by a flag", checkArgs,
		func(ctx context.Context, sdk *client.Client, ids []string) error {
			if picks() {
				picked, err := filter.list(ctx, sdk)
				if err != nil {
					return err
				}
				for _, s := range picked {
					ids = append(ids, s.ID)
				}
			}
			return forEach(ctx, ids, func(id string) error {
				err := sdk.Sandbox(id).Kill(ctx)
				if err == nil && picks() {
					fmt.Println(printable(id))
				}
				return err
			})
		})
	filter.add(cmd.Flags())
	cmd.Flags().BoolVar(&all, "all", false, "all of the team's, running and paused")
	return cmd
}

// forEach goes on past a mistake in one name, but not past what would fail for all.
func forEach(ctx context.Context, names []string, do func(name string) error) (all error) {
	for _, name := range names {
		err := do(name)
		if all = errors.Join(all, err); ctx.Err() != nil || errors.Is(err, client.ErrUnreachable) {
			break
		}
	}
	return all
}
