package cli

import (
	"fmt"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/template"
)

func (a *app) templateCommand() *cobra.Command {
	build := &cobra.Command{
		Use:   "build [NAME...]",
		Short: "Build built-in templates now, rather than when they are first needed",
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) == 0 {
				names = template.Names()
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			cache := template.Cache{Dir: a.dirs.Cache, Progress: os.Stderr}
			for _, name := range names {
				built, err := cache.Ensure(ctx, name)
				if err != nil {
					return err
				}
				fmt.Printf("%s is ready (%s)\n", name, humanize.Bytes(uint64(built.Image.Size)))
			}
			return nil
		},
	}
	return group("template", "Manage templates", build)
}
