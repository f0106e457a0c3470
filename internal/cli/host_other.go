//go:build !linux

package cli

import "github.com/spf13/cobra"

func (*app) doctorCommand() *cobra.Command  { return linuxCommand("doctor") }
func (*app) benchCommand() *cobra.Command   { return linuxCommand("bench") }
func (*app) backupCommand() *cobra.Command  { return linuxCommand("backup") }
func (*app) restoreCommand() *cobra.Command { return linuxCommand("restore") }
func (*app) migrateCommand() *cobra.Command { return linuxCommand("migrate") }

// linuxCommand stands in for a command that is not built for this system.
func linuxCommand(name string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Short:              "Needs Linux",
		DisableFlagParsing: true,
		RunE:               func(*cobra.Command, []string) error { return errNeedsLinux },
	}
}
