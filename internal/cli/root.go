// Package cli is the caisson command. It reaches sandboxes only through the
// HTTP API, whether a server or this process is behind it.
package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/home"
)

// version is set by the build.
var version = "unknown"

// Exit statuses of run, exec and shell, beside the guest's own.
const (
	statusTimeout = 124
	statusRefused = 125
	statusSignal  = 128
	statusMemory  = 137
)

// exitStatus ends the program without a message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// app holds what all commands share.
type app struct {
	dataFlag string
	dirs     home.Dirs
}

// Main runs the command line, and returns the exit status.
func Main() int {
	a := new(app)
	root := &cobra.Command{
		Use:           "caisson",
		Short:         "Run untrusted code in sandboxes",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(*cobra.Command, []string) (err error) {
			a.dirs, err = home.Find(a.dataFlag)
			return err
		},
	}
	root.PersistentFlags().StringVar(&a.dataFlag, "data", "", "the data `directory` (default $CAISSON_DATA, or ~/.local/share/caisson)")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	run, exec, shell, replay := a.runCommand(), a.execCommand(), a.shellCommand(), a.replayCommand()
	scan, verify := a.scanCommand(), a.verifyCommand()
	root.AddCommand(
		run, exec, shell, a.createCommand(), a.lsCommand(), a.killCommand(), a.cpCommand(), a.logsCommand(),
		a.pauseCommand(), a.resumeCommand(), a.forkCommand(), a.snapshotCommand(), a.templateCommand(), a.volumeCommand(),
		a.policyCommand(), a.secretCommand(), a.approvalsCommand(), replay, a.cassetteCommand(),
		a.mcpCommand(), a.workspaceCommand(), scan, skillCommand(),
		a.auditCommand(), a.reportCommand(), a.alertsCommand(), a.bomCommand(), verify,
		a.serveCommand(), a.envCommand(), a.consoleCommand(), a.keyCommand(), a.teamCommand(), a.usageCommand(),
		a.clusterCommand(), a.drainCommand(), a.backupCommand(), a.restoreCommand(), a.migrateCommand(),
		a.doctorCommand(), a.benchCommand(), versionCommand(),
	)
	root.SetArgs(cgroup.Args())

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	warn("%v", err)
	if cmd == run || cmd == exec || cmd == shell || cmd == replay {
		return statusRefused
	}
	if cmd == scan || cmd.Parent() == scan || cmd == verify {
		return finding.StatusFailed
	}
	return 1
}

// warn prints a line of Caisson's own, in which others' text stays text.
func warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "caisson:", printableLines(fmt.Sprintf(format, args...)))
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the versions of Caisson and of what it was built with",
		Args:              cobra.NoArgs,
		PersistentPreRunE: func(*cobra.Command, []string) error { return nil }, // it needs no directories
		Run: func(*cobra.Command, []string) {
			fmt.Println("caisson", version)
			if build, ok := debug.ReadBuildInfo(); ok {
				for _, module := range build.Deps {
					if module.Path == "gvisor.dev/gvisor" {
						fmt.Println("gVisor", module.Version)
					}
				}
			}
			fmt.Println(runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
		},
	}
}
