package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
)

func (a *app) volumeCommand() *cobra.Command {
	create := a.volumeSettingsCommand("create NAME", "Make a volume, and print its ID",
		func(ctx context.Context, client *apiclient.Client, name string, settings control.VolumeSettings) error {
			made, err := client.CreateVolume(ctx, admin.VolumeRequest{Name: name, VolumeSettings: settings})
			if err == nil {
				fmt.Println(made.ID)
			}
			return err
		})
	set := a.volumeSettingsCommand("set NAME", "Change a volume's quota, or make it read-only or private",
		func(ctx context.Context, client *apiclient.Client, name string, settings control.VolumeSettings) error {
			if settings == (control.VolumeSettings{}) {
				return errors.New("give --size, --files, --read-only or --private")
			}
			changed, err := client.SetVolume(ctx, name, settings)
			if err != nil {
				return err
			}
			return printVolumes([]control.Volume{changed})
		})
	remove := a.serverCommand("rm NAME[:PATH]", "Delete a volume with its files, or one path in it", 1,
		func(ctx context.Context, client *apiclient.Client, args []string) error {
			name, path, inside := strings.Cut(args[0], ":")
			if !inside {
				return client.DeleteVolume(ctx, name)
			}
			files, err := client.VolumeFiles(ctx, name)
			if err != nil {
				return err
			}
			return files.Remove(ctx, path)
		})
	return group("volume", "Manage volumes, and copy files to and from them", create, a.volumeListCommand(), set, remove, a.volumeCopyCommand())
}

func (a *app) volumeSettingsCommand(use, short string, run func(context.Context, *apiclient.Client, string, control.VolumeSettings) error) *cobra.Command {
	var settings control.VolumeSettings
	var readOnly, private bool
	var cmd *cobra.Command
	cmd = a.serverCommand(use, short, 1, func(ctx context.Context, client *apiclient.Client, args []string) error {
		if cmd.Flags().Changed("files") && settings.Quota.Files < 1 {
			return errors.New("--files must be more than zero")
		}
		if cmd.Flags().Changed("read-only") {
			settings.ReadOnly = &readOnly
		}
		if cmd.Flags().Changed("private") {
			settings.Private = &private
		}
		return run(ctx, client, args[0], settings)
	})
	cmd.Flags().Var((*sizeFlag)(&settings.Quota.Size), "size", "the most that it may hold, such as 2GiB")
	cmd.Flags().IntVar(&settings.Quota.Files, "files", 0, "the most files, folders and links that it may hold")
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "refuse every change to its files; --read-only=false undoes that")
	cmd.Flags().BoolVar(&private, "private", false, "mark the sandboxes that mount it as holding private data")
	return cmd
}

func (a *app) volumeListCommand() *cobra.Command {
	var asJSON bool
	cmd := a.serverCommand("ls [NAME[:PATH]]", "List the volumes, or a folder in one", 0,
		func(ctx context.Context, client *apiclient.Client, args []string) error {
			if len(args) > 0 {
				return listVolumeFolder(ctx, client, args[0], asJSON)
			}
			all, err := client.Volumes(ctx)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(all)
			}
			return printVolumes(all)
		})
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printVolumes(all []control.Volume) error {
	rows := [][]string{{"NAME", "ID", "SIZE", "FILES", "ACCESS"}}
	for _, v := range all {
		size, files, access := "?", "?", "read-write"
		if v.Used != nil {
			size, files = strings.ReplaceAll(humanize.IBytes(uint64(v.Used.Size)), " ", ""), fmt.Sprint(v.Used.Files)
		}
		if v.ReadOnly {
			access = "read-only"
		}
		if v.Private {
			access += ", private"
		}
		rows = append(rows, []string{v.Name, v.ID, fmt.Sprint(size, "/", v.Quota.Size), fmt.Sprint(files, "/", v.Quota.Files), access})
	}
	return printTable(rows)
}

func listVolumeFolder(ctx context.Context, client *apiclient.Client, location string, asJSON bool) error {
	name, path, _ := strings.Cut(location, ":")
	files, err := client.VolumeFiles(ctx, name)
	if err != nil {
		return err
	}
	entries, err := files.List(ctx, "/"+path)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(entries)
	}
	rows := [][]string{{"MODE", "OWNER", "SIZE", "MODIFIED", "NAME"}}
	for _, e := range entries {
		if e.Target != "" {
			e.Name += " -> " + e.Target
		}
		rows = append(rows, []string{
			volumeMode(e).String(), fmt.Sprint(e.UID, ":", e.GID), fmt.Sprint(e.Size), e.Modified.Local().Format(time.DateTime), e.Name,
		})
	}
	return printTable(rows)
}
