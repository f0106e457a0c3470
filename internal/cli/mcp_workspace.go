package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/workspace"
)

// workspaceCore is agentCore, and returns the name of the repository that --workspace stands for. A server's policy
// cannot know a folder that the user names here, so with a folder Caisson is embedded, under a policy that does.
func (a *app) workspaceCore(ctx context.Context, host hostFlags, builtIn *policy.Policy, asked string) (_ mcpCore, name string, _ error) {
	if !namesFolder(asked) {
		reached, err := a.agentCore(ctx, host, builtIn)
		if err != nil || asked == "" {
			return reached, "", err
		}
		names, err := reached.client.Repositories(ctx)
		if err == nil && !slices.Contains(names, asked) {
			err = fmt.Errorf("--workspace: %q is neither a folder nor one of the policy's workspaces.repositories, which has %s", asked, cmp.Or(strings.Join(names, ", "), "none"))
		}
		if err != nil {
			reached.release()
		}
		return reached, asked, err
	}
	if url := os.Getenv(urlVariable); url != "" {
		return mcpCore{}, "", fmt.Errorf("the server at %s has its own policy: give --workspace one of its workspaces.repositories, or unset %s", url, urlVariable)
	}
	options, err := a.options(host, slog.LevelWarn)
	if err != nil {
		return mcpCore{}, "", err
	}
	if host.policyFile == "" {
		options.Policy = cmp.Or(builtIn, options.Policy)
	}
	top, err := workspace.Top(ctx, asked)
	if err != nil {
		return mcpCore{}, "", fmt.Errorf("--workspace: %w", err)
	}
	name = filepath.Base(top)
	options.Policy = options.Policy.WithRepository(name, top)
	embedded, err := server.Embed(ctx, options)
	if err != nil {
		return mcpCore{}, "", err
	}
	return mcpCore{client: embedded.Client(control.AgentKey), embedded: embedded}, name, nil
}
