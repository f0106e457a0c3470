//go:build linux

package cli

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/migrate"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// connectPatience lets the schema be made in a database that is slow.
const connectPatience = time.Minute

func (a *app) migrateCommand() *cobra.Command {
	options := migrate.Options{Step: func(what string) { warn("%s", what) }}
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move a stopped server's data into the database and the storage of a new cluster",
		Long: `Move a stopped server's data into the database and the storage of a new cluster.

Run it before any front has started, with a front's CAISSON_DATABASE_URL, CAISSON_STORAGE_URL,
AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. It changes nothing in the data directory, and can
be run again if it is interrupted. TMPDIR needs room for the database, the audit log and the
largest cassette.`,
		Example: "  caisson migrate --data /var/lib/caisson --keys ./cluster-keys --volumes /mnt/volumes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			var backing server.Backing
			options.From = a.dirs
			options.Connect = func(ctx context.Context) (_ *store.Store, _ *bucket.Bucket, err error) {
				ctx, cancel := context.WithTimeout(ctx, connectPatience)
				defer cancel()
				backing, err = server.OpenBacking(ctx, slog.Default())
				return backing.Store, backing.Bucket, err
			}
			report, err := migrate.Run(ctx, options)
			if backing.Store != nil {
				backing.Store.Close()
			}
			if err != nil {
				return err
			}
			return printMigration(report, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.KeyDir, "keys", "", "the `folder` that the fronts will get as --keys; it writes the files root, admin and agent, unless they are there")
	flags.StringVar(&options.VolumeDir, "volumes", "", "the `folder` that the workers will share, to copy the volumes to")
	flags.BoolVar(&options.CheckOnly, "check", false, "only say what would move, or why it cannot")
	_ = cmd.MarkFlagRequired("keys") // it exists
	return cmd
}

func printMigration(report migrate.Report, options migrate.Options) error {
	rows := [][]string{{"MOVED", "COUNT"}}
	if options.CheckOnly {
		rows[0][0] = "WOULD MOVE"
	}
	for _, count := range report.Moved {
		rows = append(rows, []string{count.What, strconv.FormatInt(count.Number, 10)})
	}
	if err := printTable(rows); err != nil {
		return err
	}
	fmt.Println("\nLeft behind:")
	for _, left := range report.Left {
		fmt.Println("  -", printable(left))
	}
	for _, note := range report.Notes {
		warn("note: %s", note)
	}
	if !options.CheckOnly {
		fmt.Printf(`
The fronts need the three files in %s. Keep a copy: nothing but root opens the cluster's secrets.
  kubectl create secret generic caisson-keys --from-file=FOLDER
  helm install ... --set keys.existingSecret=caisson-keys
Do not start this machine's server again, or its sandboxes would run twice.
`, printable(options.KeyDir))
	}
	return nil
}
