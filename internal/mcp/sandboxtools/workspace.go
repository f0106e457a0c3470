package sandboxtools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/workspace"
)

const workspaceInstructions = ` One thing of the user's is there: a copy of their git repository, in the folder "workspace" of the home directory. ` +
	`Your changes reach them only through workspace_diff and then workspace_apply.`

// applyPoll is how often an apply is checked for an approval that it waits for.
const applyPoll = 250 * time.Millisecond

// applying is the last apply. It outlasts its call, since a person takes longer than a client waits.
type applying struct {
	mu      sync.Mutex // guards current
	current *application
}

type application struct {
	request control.ApplyRequest
	// done is closed once the fields below it are set.
	done    chan struct{}
	applied workspace.Applied
	err     error
}

type applyInput struct {
	Review  string `json:"review" jsonschema:"The review's ID, from workspace_diff."`
	Branch  string `json:"branch,omitempty" jsonschema:"A short name for the new branch, such as fix-login. It is put under caisson/."`
	Message string `json:"message,omitempty" jsonschema:"The commit's message. The default is those of your commits."`
}

func (s *session) addWorkspaceTools(server *mcp.Server) {
	if s.Workspace == "" {
		return
	}
	addTool(s, server, &mcp.Tool{
		Name: "workspace_diff", Title: "Review the workspace's changes", Annotations: reads(),
		Description: "Show all that you have changed in the main sandbox's copy of the repository, committed or not, as a patch, " +
			"and return the ID of this review. Files that git ignores, and changes in a fork, are not part of it.",
	}, nil, (*call).diffWorkspace)
	addTool(s, server, &mcp.Tool{
		Name: "workspace_apply", Title: "Put the changes on a branch", Annotations: changes(false, true),
		Description: "Put a review's changes on a new branch of the user's repository, in a worktree of its own. Their checkout stays as it is. " +
			"Changes to agent, editor, CI or hook configuration, and links that leave the tree, wait for a person's approval.",
	}, nil, (*call).applyWorkspace)
}

// prepareWorkspace has sandboxes asked for as a workspace needs them, and returns what the model is to be told.
func (s *session) prepareWorkspace() string {
	if s.Workspace == "" {
		return ""
	}
	env := workspace.GuestEnv()
	maps.Copy(env, s.Create.EnvVars)
	s.Create.EnvVars, s.Create.Metadata[control.ChoicePrivate] = env, "true"
	return workspaceInstructions
}

// createMain also copies the repository in, if there is one.
func (s *session) createMain(ctx context.Context) (*apiclient.Sandbox, error) {
	created, err := s.create(ctx)
	if err != nil || s.Workspace == "" {
		return created, err
	}
	s.busy.Store(new("the repository is being copied"))
	if _, err = s.API.CreateWorkspace(ctx, control.WorkspaceRequest{Repository: s.Workspace, Sandbox: created.SandboxID}); err != nil {
		ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
		defer cancel()
		_ = s.API.Kill(ctx, created.SandboxID) // or it is left to its timeout
	}
	return created, err
}

// keepWork makes a last review of a sandbox that is about to be killed, for the user to apply if they like.
func (s *session) keepWork(b *box) {
	if s.Workspace == "" || b.name != mainBox {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	if b.used.Load() {
		if review, err := s.API.ReviewWorkspace(ctx, b.api.SandboxID); err != nil || len(review.Changes) > 0 {
			s.Log.Info("the workspace's last review is kept for caisson workspace diff", "workspace", b.api.SandboxID, "error", err)
			return
		}
	}
	_ = s.API.RemoveWorkspace(ctx, b.api.SandboxID) // or it expires
}

var errLongPatch = errors.New("the patch is longer than is kept")

func (c *call) diffWorkspace(ctx context.Context, _ struct{}) error {
	b, err := c.enter(ctx, mainBox)
	if err != nil {
		return err
	}
	review, err := c.API.ReviewWorkspace(ctx, b.api.SandboxID)
	if err != nil {
		return err
	}
	if len(review.Changes) == 0 {
		c.say("Nothing has changed.")
		return nil
	}
	patch, err := c.API.WorkspacePatch(ctx, b.api.SandboxID, review.ID)
	if err != nil {
		return err
	}
	defer patch.Close()
	var text bytes.Buffer
	for _, change := range review.Changes {
		fmt.Fprintln(&text, change)
	}
	err = workspace.ForReading(patch, func(piece []byte) error {
		if text.Write(piece); text.Len() > keptPerOutput/2 {
			return errLongPatch
		}
		return nil
	})
	if err != nil && !errors.Is(err, errLongPatch) {
		return err
	}
	shown, guardErr := c.guarded(ctx, b, text.Bytes(), 0, text.Len())
	if guardErr != nil {
		return guardErr
	}
	var output capture
	_, _ = output.Write([]byte(shown))
	if c.show("", &output); err != nil {
		c.say("[caisson: the rest of the patch is not shown]")
	}
	c.say(`Files changed: %d, held for approval: %d. To put them on a branch, call workspace_apply with "review": %q.`, len(review.Changes), len(review.Held()), review.ID)
	return nil
}

func (c *call) applyWorkspace(ctx context.Context, in applyInput) error {
	b, err := c.enter(ctx, mainBox)
	if err != nil {
		return err
	}
	id := b.api.SandboxID
	a, isNew := c.startApply(id, control.ApplyRequest{Review: in.Review, Branch: in.Branch, Message: in.Message})
	var waiting []string
	for polls, limit := time.Tick(applyPoll), time.After(patience); ; {
		select {
		case <-a.done:
			if a.err != nil {
				c.forgetApply(a) // so that it can be tried again
				return a.err
			}
			c.say("The changes are on the branch %s, as commit %s. Tell the user: \"git worktree list\" shows its folder.", a.applied.Branch, a.applied.Commit)
			return nil
		case <-polls:
			// At once the first time, so that the model can tell the user.
			record, _ := c.API.Describe(ctx, id)
			if waiting = record.Waiting; !isNew || len(waiting) == 0 {
				continue
			}
		case <-limit:
		case <-ctx.Done():
			return ctx.Err()
		}
		if len(waiting) > 0 {
			c.say(`caisson: a person must approve this. Ask the user to run "caisson approvals show %s", and to approve or deny it.`, waiting[len(waiting)-1])
		}
		c.say("caisson: nothing is applied yet. Call workspace_apply again with the same arguments to wait for the outcome.")
		return nil
	}
}

// startApply returns the last apply if it was of the same request.
func (s *session) startApply(id string, request control.ApplyRequest) (_ *application, isNew bool) {
	s.applying.mu.Lock()
	defer s.applying.mu.Unlock()
	if last := s.applying.current; last != nil && last.request == request {
		return last, false
	}
	a := &application{request: request, done: make(chan struct{})}
	if last := s.applying.current; last != nil {
		select {
		case <-last.done:
		default:
			a.err = fmt.Errorf("the apply of review %q still waits: call workspace_apply with its arguments to learn the answer", last.request.Review)
			close(a.done)
			return a, true
		}
	}
	s.applying.current = a
	go func() {
		defer close(a.done)
		a.applied, a.err = s.API.ApplyWorkspace(s.ctx, id, request)
	}()
	return a, true
}

func (s *session) forgetApply(a *application) {
	s.applying.mu.Lock()
	defer s.applying.mu.Unlock()
	if s.applying.current == a {
		s.applying.current = nil
	}
}
