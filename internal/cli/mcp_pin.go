package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/mcp/scan"
)

type pinFlags struct {
	serverFlags
	yes, check, update bool
}

func (a *app) mcpPinCommand() *cobra.Command {
	var f pinFlags
	cmd := &cobra.Command{
		Use:   "pin [FILE]",
		Short: "Record MCP servers' packages, configuration and tools in a lock file",
		Long: `Record MCP servers' packages, configuration and tools in a lock file.

It starts each server in a sandbox. What differs from the lock file is shown, and is written only
once you accept it. A gateway that is running takes up the new file by itself.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.take(args); err != nil {
				return err
			}
			return a.pin(cmd.Context(), &f)
		},
	}
	f.add(cmd.Flags())
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "accept the differences without asking")
	cmd.Flags().BoolVar(&f.check, "check", false, "write nothing, and exit with 1 if anything differs")
	cmd.Flags().BoolVar(&f.update, "update", false, "install the newest packages that the configuration allows, not the pinned ones")
	cmd.MarkFlagsMutuallyExclusive("yes", "check")
	return cmd
}

// inspect returns what the servers show, and the lock file that holds for them, which is nil if there is none.
func (a *app) inspect(ctx context.Context, f *serverFlags, servers []config.Server, scan, update bool) (found control.MCPInspections, _ *lockfile.Lock, _ error) {
	reached, err := a.serverOrEmbedded(ctx, f.host)
	if err != nil {
		return found, nil, err
	}
	defer reached.release()
	ctx, stop := untilSignalled(ctx)
	defer stop()
	request, err := a.mcpRequest(f, servers, scan)
	if err != nil {
		return found, nil, err
	}
	defer request.Plans.Close()
	for _, plan := range request.Plans {
		for _, notice := range plan.Notices {
			warn("%s: %s", plan.Name, notice)
		}
	}
	request.Scan, request.Update = scan, update
	if found, err = reached.client.InspectMCP(ctx, request); err != nil || found.LockFile == "" {
		return found, request.Lock, explainNoServers(err, f)
	}
	if os.Getenv(urlVariable) != "" {
		found.LockFile = "" // it is on that server's machine
		return found, nil, nil
	}
	lock, err := lockfile.Load(found.LockFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return found, lock, err
}

func (a *app) pin(ctx context.Context, f *pinFlags) error {
	servers, err := f.servers()
	if err != nil {
		return err
	}
	if f.file == "" && os.Getenv(urlVariable) != "" {
		return fmt.Errorf("a server's own lock file is written on its machine: run this there, without %s", urlVariable)
	}
	found, lock, err := a.inspect(ctx, &f.serverFlags, servers, false, f.update)
	if err != nil {
		return err
	}
	path := cmp.Or(found.LockFile, f.lockPath())
	pinned := cmp.Or(lock, new(lockfile.Lock)).Servers
	changed, gone := map[string]lockfile.Server{}, maps.Clone(pinned)
	// A lock file that was named may have other files' servers.
	if len(f.only) > 0 || f.lockFile != "" || f.file != "" && found.LockFile != "" {
		clear(gone)
	}
	var failure error
	needsYes := false
	for _, server := range found.Servers {
		delete(gone, server.Name)
		before, known := pinned[server.Name]
		difference := before.Code.Diff(server.Code) + before.Offer.Diff(server.Offer)
		switch {
		case server.Error != "":
			warn("%s is not pinned: %s", server.Name, server.Error)
			failure = exitStatus(1)
			continue
		case known && difference == "":
			fmt.Printf("%s: as pinned, with %s\n", printable(server.Name), summaryOfPin(server.Server))
			continue
		case len(pinned) == 0:
			fmt.Printf("%s: %s\n", printable(server.Name), summaryOfPin(server.Server))
		default:
			needsYes = true
			fmt.Printf("%s: %s\n%s\n", printable(server.Name), map[bool]string{true: "changed", false: "new"}[known], printableLines(difference))
		}
		changed[server.Name] = server.Server
		for _, risk := range scan.Poisoning(server.Inspection) {
			if risk.Severity >= finding.Medium {
				needsYes = true
				warn("%s: %s", risk.Subject, risk.Message)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		fmt.Printf("%s: no longer configured\n", printable(name))
	}
	switch {
	case len(changed)+len(gone) == 0:
		return failure
	case f.check:
		return fmt.Errorf("the servers are not as %s has them", path)
	case needsYes && !f.yes:
		if err := confirmPin(path); err != nil {
			return err
		}
	}
	err = lockfile.Update(path, func(lock *lockfile.Lock) error {
		maps.DeleteFunc(lock.Servers, func(name string, _ lockfile.Server) bool { _, isGone := gone[name]; return isGone })
		maps.Copy(lock.Servers, changed)
		return nil
	})
	if err == nil {
		fmt.Println("Wrote", printable(path))
	}
	return cmp.Or(err, failure)
}

func summaryOfPin(server lockfile.Server) string {
	summary := countOf(len(server.Tools), "tool")
	if len(server.Packages) > 0 {
		summary += ", " + countOf(len(server.Packages), "package")
	}
	if server.Program != "" {
		summary += fmt.Sprintf(", local files %.19s", server.Program)
	}
	return printable(summary)
}

func confirmPin(path string) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return fmt.Errorf("%s is unchanged: a person accepts this on a terminal, or with --yes", path)
	}
	fmt.Fprint(os.Stderr, "Accept this? [y/N] ")
	line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
	if answer := strings.ToLower(strings.TrimSpace(line)); answer != "y" && answer != "yes" {
		return fmt.Errorf("%s is unchanged", path)
	}
	return nil
}
