package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cluster/builtin"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// backingPatience is how long a push waits for a database or a storage that is away.
const backingPatience = 30 * time.Second

func (a *app) pushCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "push [NAME...]",
		Short: "Store this machine's built-in templates for a cluster's workers",
		Long: `Store this machine's built-in templates for a cluster's workers, and build them first if need be.

Workers of the same release and architecture then need no package mirror, and those that are running
change to the new images. As a front does, it takes PostgreSQL from CAISSON_DATABASE_URL, and the
storage from CAISSON_STORAGE_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) == 0 {
				names = template.Names()
			}
			for _, name := range names {
				if err := template.Check(name); err != nil {
					return err
				}
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			return a.push(ctx, names)
		},
	}
}

func (a *app) push(ctx context.Context, names []string) error {
	opening, cancel := context.WithTimeout(ctx, backingPatience)
	defer cancel()
	backing, err := server.OpenBacking(opening, newLog(slog.LevelWarn))
	if err != nil {
		return err
	}
	defer backing.Store.Close()
	to, cache := archive.NewClient(backing.Catalogue), template.Cache{Dir: a.dirs.Cache, Progress: os.Stderr}
	defer to.Close()
	for _, name := range names {
		built, err := cache.Ensure(ctx, name)
		if err == nil {
			fmt.Fprintf(os.Stderr, "template %s: storing %s\n", name, humanize.Bytes(uint64(built.Image.Size)))
			err = builtin.Push(ctx, built, backing.Store, to)
		}
		if err != nil {
			return err
		}
		fmt.Printf("%s is stored as %s\n", name, built.Image.Digest)
	}
	return nil
}
