// Package sandboxtools is the MCP door to sandboxes: the tools of caisson mcp
// serve. It speaks to the HTTP API with an agent's key, and decides nothing.
package sandboxtools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
)

// ClientLabel is the metadata that says whose a sandbox is.
const ClientLabel = "mcp.client"

const instructions = `These tools work in a Linux sandbox of your own, not on the user's machine: the user's files are not there, ` +
	`and nothing that you do there can harm them. Variables, files and background processes last from call to call, until this ` +
	`connection ends. The network is closed except for what the operator has allowed. A line that starts with "caisson:" says ` +
	`which rule or limit was met and what would allow it; only the user can change those, so tell them rather than trying again.`

// Options are the operator's. A model can change none of them.
type Options struct {
	// API has an agent's key.
	API *apiclient.Client
	// Create is what each sandbox is asked for with, but for its timeout.
	Create e2b.CreateRequest
	// Lease, if set, is how long a sandbox outlasts this process if that is killed.
	Lease time.Duration
	// Eager starts the first sandbox before it is needed.
	Eager bool
	// Workspace names a repository that each main sandbox gets a copy of.
	Workspace string

	Subject, Version string
	Log              *slog.Logger
}

// session is one client's sandboxes and outputs.
type session struct {
	Options
	sdk      *client.Client
	ctx      context.Context
	outputs  outputs
	applying applying
	keeping  sync.WaitGroup
	// busy is why the server has not yet given the main sandbox.
	busy atomic.Pointer[string]

	mu    sync.Mutex // guards what follows
	boxes map[string]*box
	forks int
}

// Open returns one client's server. Its sandboxes end with ctx, and release waits for that.
func Open(ctx context.Context, options Options) (_ *mcp.Server, release func(), err error) {
	s := &session{Options: options, ctx: ctx, boxes: map[string]*box{}}
	if s.sdk, err = options.API.SDK(); err != nil {
		return nil, nil, err
	}
	s.Create.Timeout, s.Create.Metadata = new(s.Lease.Seconds()), map[string]string{ClientLabel: s.Subject}
	maps.Copy(s.Create.Metadata, options.Create.Metadata)
	told := instructions + s.prepareWorkspace()
	if s.Eager {
		_, _ = s.named(mainBox) // that name is always good
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "caisson", Title: "Caisson sandbox", Version: s.Version}, &mcp.ServerOptions{
		Instructions: told,
		// The SDK answers for prompts and resources with empty lists, so they must be declared.
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}, Prompts: &mcp.PromptCapabilities{}, Resources: &mcp.ResourceCapabilities{}},
	})
	s.addRunTools(server)
	s.addFileTools(server)
	s.addOutputTool(server)
	s.addLifecycleTools(server)
	s.addWorkspaceTools(server)
	return server, s.wait, nil
}

// target is the argument that most tools have.
type target struct {
	Sandbox string `json:"sandbox,omitempty" jsonschema:"The name that fork returned. Leave it out for the main sandbox."`
}

func (t target) name() string { return cmp.Or(t.Sandbox, mainBox) }

// call is one use of a tool, and its answer so far.
type call struct {
	*session
	request *mcp.CallToolRequest
	content []mcp.Content
	failed  bool
	reports int
}

func (c *call) say(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if len(c.content) > 0 {
		// Some clients show only the first text, and some join them with nothing between.
		if last, ok := c.content[len(c.content)-1].(*mcp.TextContent); ok {
			last.Text = endLine(last.Text) + text
			return
		}
	}
	c.content = append(c.content, &mcp.TextContent{Text: text})
}

// report tells a client that has asked for it what a long call is doing.
func (c *call) report(ctx context.Context, doing string) {
	if token := c.request.Params.GetProgressToken(); token != nil {
		c.reports++
		progress := &mcp.ProgressNotificationParams{ProgressToken: token, Progress: float64(c.reports), Message: doing}
		_ = c.request.Session.NotifyProgress(ctx, progress) // the client may have left
	}
}

// addTool offers a tool whose errors are for the model to read. adjust, unless nil, adds to the inferred schema.
func addTool[In any](s *session, server *mcp.Server, tool *mcp.Tool, adjust func(map[string]*jsonschema.Schema), use func(*call, context.Context, In) error) {
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		panic(err) // the types are this package's own
	}
	if adjust != nil {
		adjust(schema.Properties)
	}
	tool.InputSchema, tool.Annotations.Title = schema, tool.Title
	mcp.AddTool(server, tool, func(ctx context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		c := &call{session: s, request: request}
		if err := use(c, ctx, in); err != nil {
			c.failed = true
			c.say("caisson: %s", s.explain(err))
		}
		return &mcp.CallToolResult{Content: c.content, IsError: c.failed}, nil, nil
	})
}

func (s *session) explain(err error) string {
	if ended, ok := errors.AsType[*client.EndedError](err); ok {
		return s.lose(ended.ID, ended.Reason)
	}
	if errors.Is(err, client.ErrPaused) {
		return "the sandbox has been paused from outside. Ask the user to resume it, or call reset for a new one"
	}
	return cutShort(err.Error())
}

func reads() *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)}
}

func changes(destructive, openWorld bool) *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{DestructiveHint: &destructive, OpenWorldHint: &openWorld}
}
