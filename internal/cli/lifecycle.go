package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/client"
)

func (a *app) pauseCommand() *cobra.Command {
	var options client.PauseOptions
	cmd := a.sdkCommand("pause ID...", "Save sandboxes with their processes, and free their memory", cobra.MinimumNArgs(1),
		func(ctx context.Context, sdk *client.Client, ids []string) error {
			return forEach(ctx, ids, func(id string) error { return sdk.Sandbox(id).Pause(ctx, options) })
		})
	cmd.Flags().BoolVar(&options.DiskOnly, "disk-only", false, "keep only the files, so that resume boots afresh")
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	var timeout durationFlag
	var diskOnly bool
	cmd := a.sdkCommand("resume ID...", "Have paused sandboxes run again", cobra.MinimumNArgs(1),
		func(ctx context.Context, sdk *client.Client, ids []string) error {
			return forEach(ctx, ids, func(id string) error {
				sandbox, err := sdk.Connect(ctx, id, client.ResumeOptions{Timeout: time.Duration(timeout), DiskOnly: diskOnly})
				if err == nil {
					showNotice(sandbox)
				}
				return err
			})
		})
	cmd.Flags().Var(&timeout, "timeout", "the least time that each then has left, even if it was running (default 5m)")
	cmd.Flags().BoolVar(&diskOnly, "disk-only", false, "boot afresh on the files, and drop the saved processes")
	return cmd
}

func (a *app) forkCommand() *cobra.Command {
	var timeout durationFlag
	var count int
	var asJSON bool
	cmd := a.sdkCommand("fork ID", "Copy a sandbox with its processes, and print the copies' IDs", cobra.ExactArgs(1),
		func(ctx context.Context, sdk *client.Client, args []string) error {
			if count < 1 {
				return errors.New("--count must be at least 1")
			}
			forks, err := sdk.Sandbox(args[0]).Fork(ctx, client.ForkOptions{Count: count, Timeout: time.Duration(timeout)})
			infos := []client.Info{}
			for _, fork := range forks {
				showNotice(fork)
				if !asJSON {
					fmt.Println(printable(fork.ID()))
					continue
				}
				info, failure := fork.Info(ctx)
				info.ID = fork.ID() // the caller must learn of it in any case
				infos, err = append(infos, info), errors.Join(err, failure)
			}
			if len(infos) > 0 {
				err = errors.Join(err, printJSON(infos))
			}
			return err
		})
	cmd.Flags().IntVarP(&count, "count", "n", 1, "how many copies")
	cmd.Flags().Var(&timeout, "timeout", "end each copy after this long (default 5m)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, as ls does")
	return cmd
}

func (a *app) snapshotCommand() *cobra.Command {
	var asJSON bool
	var options client.SnapshotOptions
	create := a.sdkCommand("create ID [NAME]", "Save a sandbox as a template, and print the snapshot's ID", cobra.RangeArgs(1, 2),
		func(ctx context.Context, sdk *client.Client, args []string) error {
			if len(args) > 1 {
				options.Name = args[1]
			}
			snapshot, err := sdk.Sandbox(args[0]).Snapshot(ctx, options)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(snapshot)
			}
			fmt.Println(printable(snapshot.ID))
			return nil
		})
	create.Flags().BoolVar(&options.DiskOnly, "disk-only", false, "keep only the files, so that sandboxes boot afresh from it")
	create.Flags().BoolVar(&asJSON, "json", false, "print JSON")

	var filter client.SnapshotFilter
	list := a.sdkCommand("ls", "List the snapshots", cobra.NoArgs, func(ctx context.Context, sdk *client.Client, _ []string) error {
		snapshots, err := collect(sdk.Snapshots(ctx, filter))
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(snapshots)
		}
		rows := [][]string{{"ID", "NAME", "SANDBOX", "TEMPLATE", "CREATED"}}
		for _, snapshot := range snapshots {
			rows = append(rows, []string{
				snapshot.ID, strings.Join(snapshot.Names, " "), snapshot.Sandbox, snapshot.Template, snapshot.CreatedAt.Local().Format(time.DateTime),
			})
		}
		return printTable(rows)
	})
	list.Flags().StringVar(&filter.Sandbox, "sandbox", "", "only those taken of the sandbox with this `ID`")
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")

	remove := a.sdkCommand("rm SNAPSHOT...", "Delete snapshots, by ID or name", cobra.MinimumNArgs(1),
		func(ctx context.Context, sdk *client.Client, names []string) error {
			return forEach(ctx, names, func(name string) error { return sdk.RemoveSnapshot(ctx, name) })
		})
	return group("snapshot", "Manage snapshots, from which \"caisson create\" starts sandboxes", create, list, remove)
}
