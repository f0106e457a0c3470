package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/mcp/endpoint"
	"github.com/caisson-sandbox/caisson/internal/mcp/sandboxtools"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// mcpLease is how long a server keeps the sandboxes of an mcp serve that was killed outright.
const mcpLease = 3 * time.Minute

// withPackages is the built-in policy, with what --allow-packages asks for. An agent's key cannot grant that.
const withPackages = "{version: 1, profiles: {standard: {egress: {packages: true}}, strict: {egress: {packages: true}}}}"

type mcpServeFlags struct {
	choices
	host        hostFlags
	door        endpointFlags
	create      e2b.CreateRequest
	sessionless bool
	workspace   string
	idle        durationFlag
}

func (a *app) mcpServeCommand() *cobra.Command {
	env := envFlag{}
	f := mcpServeFlags{create: e2b.CreateRequest{EnvVars: env}, idle: durationFlag(endpoint.DefaultIdle)}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Give an MCP client a sandbox, with tools for code, commands and files",
		Long: `Give an MCP client a sandbox, with tools for code, commands and files.

It speaks over stdio, or with --listen over streamable HTTP, where each client has its own
sandboxes. It needs no server, and uses the data directory's if one is running. The model
has an agent key's powers, and its sandboxes end when the client leaves.`,
		Example: `  {"mcpServers": {"caisson": {"command": "caisson", "args": ["mcp", "serve"]}}}
  caisson mcp serve --allow-packages --allow api.github.com
  caisson mcp serve --listen 127.0.0.1:7767
  caisson mcp serve --listen :8443 --url https://mcp.example.com/mcp --issuer https://id.example.com`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.mcpServe(cmd.Context(), &f) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.create.TemplateID, "template", template.CodeInterpreter, "the template, snapshot or image that sandboxes start from")
	flags.StringVar(&f.profile, "profile", "", "the policy's profile")
	flags.StringVar(&f.tier, "tier", "", "the isolation tier (default: the profile's)")
	flags.StringVar(&f.cpus, "cpus", "", "how many `cores`' worth of CPU time, such as 0.5 (default: the profile's)")
	flags.StringVar(&f.memory, "memory", "", "the memory limit, a `size` such as 2GiB (default: the profile's)")
	flags.VarP(env, "env", "e", "set a variable; without a value, pass on this process's")
	flags.StringSliceVar(&f.create.Grants.Allow, "allow", nil, "let the code reach `HOST`, *.DOMAIN or a range of addresses, if the profile lets callers")
	flags.BoolVar(&f.create.Grants.Packages, "allow-packages", false, "let the code read this host's pip, npm, apt and Go mirrors, unless a policy forbids it")
	flags.BoolVar(&f.private, "private", false, privateHelp)
	flags.StringVar(&f.workspace, "workspace", "", "give the model a copy of the git repository in this `folder`, or of one that the policy names")
	f.host.add(flags)
	f.door.add(flags)
	f.door.httpOnly.Var(&f.idle, "idle", "end an HTTP session that has had no request for this long")
	f.door.httpOnly.BoolVar(&f.sessionless, "sessionless", false, "also serve revision 2026-07-28 over HTTP, where clients with one key or subject share sandboxes")
	flags.AddFlagSet(f.door.httpOnly)
	return cmd
}

// check finds at the start what would otherwise fail each call.
func (f *mcpServeFlags) check() error {
	if _, err := policy.ParseCPUs(f.cpus); f.cpus != "" && err != nil {
		return fmt.Errorf("--cpus: %w", err)
	}
	if _, err := policy.ParseMemory(f.memory); f.memory != "" && err != nil {
		return fmt.Errorf("--memory: %w", err)
	}
	return f.door.check()
}

func (a *app) mcpServe(ctx context.Context, f *mcpServeFlags) (err error) {
	var builtIn *policy.Policy
	if f.create.Grants.Packages {
		builtIn, err = policy.Parse([]byte(withPackages))
	}
	if err = errors.Join(err, f.check()); err != nil {
		return err
	}
	reached, repository, err := a.workspaceCore(ctx, f.host, builtIn, f.workspace)
	if err != nil {
		return err
	}
	defer reached.release()
	ctx, stop := untilSignalled(ctx)
	defer stop()

	f.create.Metadata = f.metadata()
	log, overHTTP := newLog(slog.LevelInfo), f.door.Listen != ""
	open := func(ctx context.Context, caller endpoint.Caller) (*mcp.Server, func(), error) {
		options := sandboxtools.Options{API: reached.as(caller), Create: f.create, Workspace: repository, Subject: caller.Subject, Version: version, Log: log}
		if reached.embedded == nil {
			options.Lease = mcpLease
		} else {
			options.Eager = !overHTTP // there is no pool, and perhaps no template yet
		}
		return sandboxtools.Open(ctx, options)
	}
	if !overHTTP {
		return endpoint.ServeStdio(ctx, open)
	}
	sessions := endpoint.NewSessions(open, endpoint.SessionOptions{Idle: time.Duration(f.idle), Sessionless: f.sessionless, Log: log})
	return a.serveMCP(ctx, f.door, reached, sessions)
}
