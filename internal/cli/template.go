package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/template"
)

func (a *app) templateCommand() *cobra.Command {
	var asJSON bool
	list := a.dataCommand("ls", "List the templates", 0, func(ctx context.Context, client *apiclient.Client, _ []string) error {
		all, err := client.Templates(ctx)
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(all)
		}
		rows := [][]string{{"NAME", "TAGS", "STATUS", "SIZE", "BUILT"}}
		for _, name := range template.Names() {
			rows = append(rows, []string{name, "-", "built in", "-", "-"})
		}
		for _, t := range all {
			rows = append(rows, []string{
				t.Aliases[0], cmp.Or(strings.Join(t.Tags, ","), "-"), string(t.BuildStatus),
				humanize.IBytes(uint64(t.DiskSizeMB) << 20), t.UpdatedAt.Local().Format(time.DateTime),
			})
		}
		return printTable(rows)
	})
	list.Flags().BoolVar(&asJSON, "json", false, "print the named templates as JSON")

	remove := a.dataCommand("rm NAME[:TAG]...", "Remove templates, or single tags; their sandboxes go on", 0,
		func(ctx context.Context, client *apiclient.Client, names []string) (err error) {
			for _, name := range names {
				err = errors.Join(err, client.DeleteTemplate(ctx, name))
			}
			return err
		})
	remove.Args = cobra.MinimumNArgs(1)
	return group("template", "Manage templates and images", a.buildCommand(), list, remove, a.prefetchCommand(), a.pushCommand())
}
