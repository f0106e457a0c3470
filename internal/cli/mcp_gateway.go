package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/mcp/endpoint"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
	"github.com/caisson-sandbox/caisson/internal/mcp/launch"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// serverFlags say which MCP servers a command is about.
type serverFlags struct {
	host               hostFlags
	only, allowPrivate []string
	// file is empty for the operator's servers.
	file, lockFile string
	// disabled is set by servers.
	disabled []string
}

func (f *serverFlags) add(flags *pflag.FlagSet) {
	f.host.add(flags)
	flags.StringSliceVar(&f.only, "server", nil, "only the servers of these `names`")
	flags.StringVar(&f.lockFile, "lock", "", "the lock `file` (default: beside FILE, with the ending .lock)")
	flags.StringSliceVar(&f.allowPrivate, "allow-private", nil, "let a remote server be this private or loopback `HOST:PORT`")
}

func (f *serverFlags) take(args []string) error {
	if len(args) > 0 {
		f.file = args[0]
	} else if f.lockFile != "" {
		return errors.New("--lock needs a FILE: the lock of the policy's servers is mcp.lock in the policy")
	}
	return nil
}

func (f *serverFlags) lockPath() string {
	if f.file == "" {
		return f.lockFile
	}
	return cmp.Or(f.lockFile, lockfile.PathFor(f.file))
}

// servers returns nil for the operator's.
func (f *serverFlags) servers() ([]config.Server, error) {
	if f.file == "" {
		return nil, nil
	}
	file, err := config.Load(f.file)
	if err != nil {
		return nil, err
	}
	f.disabled = file.Disabled
	servers, err := file.Only(f.only)
	if err == nil && len(servers) == 0 {
		err = fmt.Errorf("%s has no MCP server that is enabled", f.file)
	}
	return servers, err
}

// mcpRequest returns one whose plans the caller closes. Only a lock file that was named must exist, and then not for pin.
func (a *app) mcpRequest(f *serverFlags, servers []config.Server, needsLock bool) (request control.MCPRequest, err error) {
	request.AllowPrivate = f.allowPrivate
	if path := f.lockPath(); path != "" {
		if request.Lock, err = lockfile.Load(path); err != nil && (!errors.Is(err, fs.ErrNotExist) || needsLock && f.lockFile != "") {
			return request, err
		}
	}
	if servers == nil {
		request.Only = f.only
		return request, nil
	}
	request.Plans = launch.All(servers, launch.Options{
		Spool: filepath.Join(a.dirs.Cache, "mcp"), Withheld: []string{a.dirs.Data, a.dirs.Cache, f.file, f.lockPath(), f.host.policyFile},
	})
	return request, nil
}

// explainNoServers adds what a user of the command line can do.
func explainNoServers(err error, f *serverFlags) error {
	if f.file == "" && apiclient.IsStatus(err, http.StatusNotFound) {
		return fmt.Errorf("%w; or pass a FILE with \"mcpServers\"", err)
	}
	return err
}

func (a *app) mcpGatewayCommand() *cobra.Command {
	var f serverFlags
	var door endpointFlags
	cmd := &cobra.Command{
		Use:   "gateway [FILE]",
		Short: "Stand between an MCP client and its servers, each in a sandbox of its own",
		Long: `Stand between an MCP client and its servers, each in a sandbox of its own.

FILE lists the servers as Claude, Cursor and VS Code do. Without it they are those of mcp.config in
the policy, which also has the rules for their tools and their network. It speaks over stdio, or
with --listen over streamable HTTP. It needs no server, and uses the data directory's if one is running.`,
		Example: `  {"mcpServers": {"gateway": {"command": "caisson", "args": ["mcp", "gateway", "/path/to/servers.json"]}}}
  caisson mcp gateway servers.json --policy policy.yaml --listen 127.0.0.1:7767`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(door.check(), f.take(args)); err != nil {
				return err
			}
			return a.gateway(cmd.Context(), &f, door)
		},
	}
	f.add(cmd.Flags())
	door.add(cmd.Flags())
	return cmd
}

// gatewayDoor opens the sessions of one command.
type gatewayDoor struct {
	client  *apiclient.Client
	request control.MCPRequest
	// ownKeys has a client that presents a key use that.
	ownKeys  bool
	lock     atomic.Pointer[lockfile.Lock]
	sessions sync.Map
}

func (a *app) gateway(ctx context.Context, f *serverFlags, door endpointFlags) error {
	servers, err := f.servers()
	if err != nil {
		return err
	}
	reached, err := a.serverOrEmbedded(ctx, f.host)
	if err != nil {
		return err
	}
	defer reached.release()
	ctx, stop := untilSignalled(ctx)
	defer stop()
	g := &gatewayDoor{client: reached.client, ownKeys: reached.embedded == nil && servers == nil}
	if g.request, err = a.mcpRequest(f, servers, true); err != nil {
		return err
	}
	defer g.request.Plans.Close()
	g.request.Tell = func(line string) { warn("%s", line) }
	if g.lock.Store(g.request.Lock); f.file != "" {
		go lockfile.Watch(ctx, f.lockPath(), g.lockChanged)
	}
	if door.Listen != "" {
		core := mcpCore{client: reached.client, embedded: reached.embedded}
		if !g.ownKeys { // the sessions then have this command's key, and its team's secrets and logins
			status, err := reached.client.Status(ctx)
			if err != nil {
				return err
			}
			core.onlyTeam = status.Caller.Team
		}
		sessions := endpoint.NewRelay(g.connect, endpoint.SessionOptions{Log: newLog(slog.LevelInfo)})
		return a.serveMCP(ctx, door, core, sessions)
	}
	session, err := g.open(ctx, endpoint.Caller{})
	if err != nil {
		return explainNoServers(err, f)
	}
	if term.IsTerminal(int(os.Stdin.Fd())) {
		warn("waiting for an MCP client's messages on stdin; Ctrl-D ends it")
	}
	return endpoint.RelayStdio(ctx, session, session.Drain)
}

func (g *gatewayDoor) lockChanged(lock *lockfile.Lock, err error) {
	if err != nil {
		warn("%v; the last one holds", err)
		return
	}
	g.lock.Store(lock)
	for session := range g.sessions.Range {
		_ = session.(*apiclient.MCPSession).SetLock(lock) // it has ended
	}
}

type gatewaySession struct {
	*apiclient.MCPSession
	of *gatewayDoor
}

func (s gatewaySession) Close() error {
	s.of.sessions.Delete(s.MCPSession)
	return s.MCPSession.Close()
}

func (g *gatewayDoor) open(ctx context.Context, caller endpoint.Caller) (gatewaySession, error) {
	client, request := *g.client, g.request
	if request.Lock, request.Client = g.lock.Load(), caller.Subject; g.ownKeys {
		client.Key = cmp.Or(caller.Key, client.Key)
	}
	session, err := client.OpenMCP(ctx, request)
	if err != nil {
		return gatewaySession{}, err
	}
	g.sessions.Store(session, true)
	if latest := g.lock.Load(); latest != request.Lock {
		go session.SetLock(latest) //nolint:errcheck // it has ended
	}
	return gatewaySession{session, g}, nil
}

// connect is open for a client that came over HTTP.
func (g *gatewayDoor) connect(ctx context.Context, caller endpoint.Caller) (gateway.Conn, error) {
	session, err := g.open(ctx, caller)
	if err != nil {
		return nil, errors.New(err.Error()) // no fault, so it is only logged: it may name the host's files
	}
	return session, nil
}
