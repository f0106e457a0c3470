package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/control"
)

func (a *app) reloadCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have the server read its policy file again",
		Long: `Have the server read its policy file again, as SIGHUP does.

If the file has an error, the old policy stays in force and the exit status is 1. Running sandboxes
get the new network rules, guard and alerts. Changes that take a restart are named.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.findServer(control.AdminKey, 0)
			if err != nil {
				return err
			}
			done, err := client.ReloadPolicy(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(done)
			}
			if done.Digest == done.Previous {
				fmt.Printf("Reloaded %s, which has not changed.\n", printable(done.File))
			} else {
				fmt.Printf("Reloaded %s (%s).\n", printable(done.File), printable(done.Digest))
			}
			for _, w := range done.Workers {
				if w.Digest == done.Digest {
					fmt.Printf("Worker %s has reloaded it too.\n", printable(w.Name))
				}
			}
			printAffected(done.Affected)
			for _, warning := range done.Warnings {
				warn("warning: %s", warning)
			}
			if len(done.NeedRestart) > 0 {
				warn("warning: not in force until the server restarts: the changes to %s", strings.Join(done.NeedRestart, ", "))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printAffected(all []control.Affected) {
	for _, one := range all {
		fmt.Printf("%s: %s\n", printable(one.Sandbox), printable(one.Outcome))
	}
}
