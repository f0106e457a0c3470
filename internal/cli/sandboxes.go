package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// printJSON prints a value in which others' text stays text.
func printJSON(value any) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := os.Stdout.Write(printableJSON(encoded.String()))
	return err
}

// printTable prints rows in which others' text stays text.
func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func (a *app) lsCommand() *cobra.Command {
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the server's running sandboxes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withServer(cmd.Context(), func(ctx context.Context, client *apiclient.Client) error {
				sandboxes, err := client.List(ctx)
				if err != nil {
					return err
				}
				if asJSON {
					return printJSON(sandboxes)
				}
				var rows [][]string
				if !quiet {
					rows = append(rows, []string{"ID", "TEMPLATE", "CPUS", "MEMORY", "AGE", "ENDS IN", "METADATA"})
				}
				for _, s := range sandboxes {
					row := []string{
						s.SandboxID, s.TemplateID, fmt.Sprint(s.CPUCount), (policy.Size(s.MemoryMB) * policy.MiB).String(),
						wholeSeconds(time.Since(s.StartedAt)), wholeSeconds(time.Until(s.EndAt)), formatPairs(s.Metadata),
					}
					if quiet {
						row = row[:1]
					}
					rows = append(rows, row)
				}
				return printTable(rows)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the IDs")
	return cmd
}

func wholeSeconds(d time.Duration) string { return policy.FormatDuration(max(d, 0).Round(time.Second)) }

func formatPairs(pairs map[string]string) string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		words = append(words, fmt.Sprintf("%.40s=%.60s", name, pairs[name]))
	}
	return strings.Join(words, " ")
}

func (a *app) killCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "kill ID...",
		Short: "End sandboxes",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, ids []string) error {
			return a.withServer(cmd.Context(), func(ctx context.Context, client *apiclient.Client) (err error) {
				for _, id := range ids {
					err = errors.Join(err, client.Kill(ctx, id))
				}
				return err
			})
		},
	}
}

func (a *app) execCommand() *cobra.Command {
	var timeout durationFlag
	env := envFlag{}
	command := apiclient.Command{Env: env}
	cmd := &cobra.Command{
		Use:   "exec ID [--] COMMAND...",
		Short: "Run a command in a running sandbox",
		Long:  "Run a command in a running sandbox. The exit status is as for run.",
		RunE: func(cmd *cobra.Command, args []string) error {
			// Flags may follow the ID, but those after the command's name are its own.
			if len(args) > 0 {
				if err := cmd.Flags().Parse(args[1:]); err != nil {
					return err
				}
				command.Argv, command.Timeout = cmd.Flags().Args(), time.Duration(timeout)
			}
			if len(command.Argv) == 0 {
				return errors.New("name a sandbox and a command, as in: caisson exec ID -- ls -l")
			}
			if err := cmd.Root().PersistentPreRunE(cmd, nil); err != nil { // --data may be among those flags
				return err
			}
			client, err := a.findServer(control.AdminKey, 0)
			if err != nil {
				return err
			}
			t := newTask(cmd.Context(), client, forGuestOutput(os.Stdout), forGuestOutput(os.Stderr))
			if t.sandbox, err = client.Open(t.ctx, args[0]); err != nil {
				return err
			}
			return t.conclude(t.run(command)).report()
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.Var(&timeout, "timeout", "kill the command and its descendants after this long")
	flags.VarP(env, "env", "e", "set a variable; without a value, pass on this shell's")
	flags.StringVar(&command.Dir, "cwd", "", "the working `directory` (default: the user's home)")
	flags.StringVarP(&command.User, "user", "u", "", "the `user` to run as (default \"user\")")
	return cmd
}
