package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/mcp/scan"
)

func (a *app) scanMCPCommand() *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "mcp [FILE | URL | -- COMMAND...]",
		Short: "Start MCP servers in sandboxes, and report their tools and what they do",
		Long: `Start MCP servers in sandboxes, and report their tools and what they do.

Each is started with no network, and is asked for its lists. None of its tools is called. The report has
what it touched and tried to reach, missing authentication, poisoned descriptions, tools that shadow
another's, and what differs from the lock file. With no argument it scans mcp.config of the policy.`,
		Example: `  caisson scan mcp .mcp.json
  caisson scan mcp -- npx -y @modelcontextprotocol/server-everything
  caisson scan mcp https://mcp.example.com/mcp`,
	}
	f.add(cmd.Flags())
	out := addScanFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var servers []config.Server
		switch dash := cmd.ArgsLenAtDash(); {
		case len(args) > 0 && (dash == 0 || len(args) == 1 && strings.Contains(args[0], "://")):
			name := "server"
			if len(f.only) == 1 {
				name = f.only[0]
			}
			servers = []config.Server{config.FromArguments(name, args, config.Here("."))}
		case len(args) > 1:
			return errors.New("pass one file or URL, or -- and then a command")
		default:
			if err = f.take(args); err == nil {
				servers, err = f.servers()
			}
		}
		if err != nil {
			return err
		}
		for _, name := range f.disabled {
			warn("%.200q is disabled, so it is not scanned; some clients start it all the same", name)
		}
		found, lock, err := a.inspect(cmd.Context(), &f, servers, true, false)
		if err != nil {
			return err
		}
		scanned := make([]scan.Server, len(found.Servers))
		for i, one := range found.Servers {
			scanned[i] = scan.Server{
				Inspection: one.Inspection, Anonymous: one.Anonymous, Listening: one.Listening, Activity: one.Activity, Installation: one.Installation,
			}
			if i < len(servers) {
				scanned[i].Line, scanned[i].Literal = servers[i].Line, servers[i].Literal
			}
		}
		return out.finish(scan.Report(f.file, scanned, lock))
	}
	return cmd
}
